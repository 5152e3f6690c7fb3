"""What a training step of a path model minimises."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.graph import Sample
from pyg_relkg.nn.models.paths.net import PathNet
from pyg_relkg.nn.models.paths.profiles import Profiles
from pyg_relkg.nn.models.paths.propagation import EXCLUDED
from pyg_relkg.training.hiding import Groups
from pyg_relkg.triples import TypeConstraint

OTHER_ANSWERS, OTHER_SHARE = 8, 0.1
"""Besides a query's drawn answer, a tenth of its others are hidden and predicted, up to 8."""
RUNNING_WEIGHT, RELATION_WEIGHT = 0.3, 0.1
EDGES_PER_FAVOURED_QUERY = 64
LAZY_FROM = 1 << 16
"""With more entities than this, a step computes only the profiles that it needs."""


class PathDraw(NamedTuple):
    """All that is random in a step."""

    anchor: Tensor  # [queries]
    rel: Tensor  # [queries]
    answer: Tensor  # [queries, answers]
    weight: Tensor  # [queries, answers], adds up to one in each row
    is_typical: Tensor  # [queries], false for those that were favoured
    hidden: Tensor  # Edges of the objective's graph
    negatives: Sample


class PathObjective:
    """Hides some facts, and predicts them from the rest of the graph.

    Args:
        model: The model to train.
        graph: The training triples, on the model's device.
        batch_size: The number of queries in a step.
        epoch_size: The number of queries in an epoch. Each is drawn anew from all triples.
        group: ``[triples]``. Triples of one group give each other away, so they hide together.
        targets: ``[triples]``. If given, only these are predicted.
        types: Keeps negatives to fitting node types.
        negatives: How many entities stand in for those that get no state.
        world: The processes that share each batch.
        favoured: ``[triples]``. Up to half of each batch is drawn from these.
    """

    def __init__(
        self,
        model: PathNet,
        graph: MessageGraph,
        batch_size: int,
        epoch_size: int,
        group: Tensor | None = None,
        targets: Tensor | None = None,
        types: TypeConstraint | None = None,
        negatives: int = 1024,
        world: World = ALONE,
        favoured: Tensor | None = None,
    ) -> None:
        self.model, self.graph, self.types, self.world = model, model.index(graph), types, world
        self.batch_size, self.epoch_size, self.negatives = batch_size, epoch_size, negatives
        triples, device = graph.triples, self.graph.device
        both = triples, triples.flip(graph.num_relations)
        edge = torch.stack([self.graph.edge_ids(part) for part in both])  # [2, triples]

        self._is_target = torch.zeros(self.graph.num_edges, dtype=torch.bool, device=device)
        self._is_target[edge if targets is None else edge[:, targets]] = True
        self._targets = self._is_target.nonzero().view(-1).int()
        if len(self._targets) == 0:
            raise ValueError("Expected at least one triple to predict (got none)")

        self._favoured = edge[:0, 0] if favoured is None else edge[:, favoured].flatten()

        group = edge[0] if group is None else group.unique(return_inverse=True)[1]
        edge_group = torch.zeros_like(self._is_target, dtype=torch.int32)
        for ids in edge:  # The copies of a repeated triple share one edge, and so one group.
            edge_group.scatter_reduce_(0, ids, group.int(), "amax")
        self._groups = Groups(edge_group)

    def __len__(self) -> int:
        return -(-self.epoch_size // self.batch_size)

    def batches(self) -> Sequence[int]:
        """The number of queries in each step of an epoch."""
        return [self.batch_size] * len(self)

    def draw(self, batch: int) -> PathDraw | None:
        """Draws ``batch`` queries, their answers and negatives. All ranks draw the same.

        Returns:
            The draw, or ``None`` if this rank has no share in so few queries.
        """
        if self.world.rank >= batch:
            return None
        graph, device = self.graph, self.graph.device
        edge = self._targets[torch.randint(len(self._targets), (batch,), device=device)].long()
        # A batch hides its answers, which must leave most of the favoured triples in sight.
        num_favoured = min(batch // 2, -(-len(self._favoured) // EDGES_PER_FAVOURED_QUERY))
        if num_favoured > 0:
            drawn = torch.randint(len(self._favoured), (num_favoured,), device=device)
            edge[:num_favoured] = self._favoured[drawn]
        queries = graph.edges(edge)

        start, count = (part.unsqueeze(1) for part in graph.answer_ids(queries.head, queries.rel))
        shape = batch, OTHER_ANSWERS
        other = start + torch.randint(2**62, shape, device=device) % count
        wanted = torch.rand(shape, device=device) * OTHER_ANSWERS < OTHER_SHARE * count
        other = other.where(wanted & self._is_target[other], edge.unsqueeze(1))
        answer = torch.cat([edge.unsqueeze(1), other], 1).sort(1).values
        is_first = F.pad(answer.diff(dim=1) > 0, (1, 0), value=True)

        return PathDraw(
            anchor=queries.head,
            rel=queries.rel,
            answer=graph.adjacency.target[answer].long(),
            weight=is_first / is_first.sum(1, keepdim=True),
            is_typical=torch.arange(batch, device=device) >= num_favoured,
            hidden=self._groups.members(self._groups.of_triple[answer]),
            negatives=graph.sample(self.negatives),
        )

    def loss(self, draw: PathDraw) -> Tensor:
        """This rank's part of the mean loss of the draw's queries."""
        own = (part[self.world.share].contiguous() for part in draw[:5])
        anchor, rel, answer, weight, is_typical = own
        with self.graph.hiding(draw.hidden):
            profiles = Profiles(self.model.profiles, self.graph, self.graph.num_nodes > LAZY_FROM)
            found = self.model.propagate(profiles, anchor, rel)
            node, (negatives, running_negatives) = found.negatives(draw.negatives)
            score, running = found.scores(answer)
        if self.types is not None:
            # The running scores keep all negatives, so the model learns the types for itself too.
            allowed = self.types.allowed_types(anchor, rel)
            negatives = negatives.where(allowed.gather(1, self.types.node_type[node]), EXCLUDED)
        misses = _cross_entropy(score, negatives)
        misses = misses + RUNNING_WEIGHT * _cross_entropy(running, running_negatives)
        log_rel = (found.queries.log_rel * is_typical).sum()
        return ((weight * misses).sum() - RELATION_WEIGHT * log_rel) / len(draw.anchor)


def _cross_entropy(answers: Tensor, negatives: Tensor) -> Tensor:
    """Of picking each answer from among it and its query's negatives."""
    return F.softplus(negatives.logsumexp(1, keepdim=True) - answers)
