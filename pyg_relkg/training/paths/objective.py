"""What a training step of a path model minimises."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.counting import EXAMPLES, Counter
from pyg_relkg.nn.models.paths.graph import Sample
from pyg_relkg.nn.models.paths.net import PathNet
from pyg_relkg.nn.models.paths.propagation import EXCLUDED
from pyg_relkg.training.hiding import Groups
from pyg_relkg.training.paths.folds import Fold, Folds
from pyg_relkg.triples import TypeConstraint

OTHER_ANSWERS, OTHER_SHARE = 8, 0.1
"""Besides a query's drawn answer, a tenth of its others are hidden and predicted, up to 8."""
RUNNING_WEIGHT, RELATION_WEIGHT = 0.3, 0.1
OTHER_RELATIONS = 8
"""A query's relation is told apart from those of this many other queries of its batch."""
EDGES_PER_FAVOURED_QUERY = 64
LAZY_FROM = 1 << 16
"""With more entities than this, a step computes only the profiles that it needs."""


class PathDraw(NamedTuple):
    """All that is random in a step."""

    anchor: Tensor  # [queries]
    rel: Tensor  # [queries, 1 + others], the query's own first
    answer: Tensor  # [queries, answers]
    weight: Tensor  # [queries, answers], adds up to one in each row
    is_typical: Tensor  # [queries], false for those that were favoured
    hidden: Tensor  # Edges of the objective's graph
    negatives: Sample
    counter: Counter | None  # Of a graph without any of the answers


class PathObjective:
    """Hides some facts, and predicts them from the rest of the graph.

    Args:
        model: The model to train.
        graph: The training triples, on the model's device.
        batch_size: The number of queries in a step.
        epoch_size: The number of queries in an epoch. Each is drawn anew from all triples.
        group: ``[triples]``. Triples of one group give each other away, so they hide together.
        targets: ``[triples]``. If given, only these are predicted, and none of them is counted.
        types: Keeps negatives to fitting node types.
        negatives: How many entities stand in for those that get no state.
        world: The processes that share each batch.
        favoured: ``[triples]``. Up to half of each batch is drawn from these.
        epochs: How many epochs there will be.
        examples: On how many facts a relation is counted.
        edge_budget: Takes the place of the model's.
        blind_share: The share of the steps that read no counts, so that the tables learn to answer
            where a relation has no facts.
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
        epochs: int = 1,
        examples: int = EXAMPLES,
        edge_budget: int | None = None,
        blind_share: float = 0.0,
    ) -> None:
        self.edge_budget, self.blind_share = edge_budget, blind_share
        self.model, self.graph, self.types, self.world = model, model.index(graph), types, world
        self.batch_size, self.epoch_size, self.negatives = batch_size, epoch_size, negatives
        triples, device = graph.triples, self.graph.device
        both = triples, triples.flip(graph.num_relations)
        edge = torch.stack([self.graph.edge_ids(part) for part in both])  # [2, triples]

        group = edge[0] if group is None else group
        group = group.unique(return_inverse=True)[1]
        edge_group = torch.zeros(self.graph.num_edges, dtype=torch.int32, device=device)
        for ids in edge:  # The copies of a repeated triple share one edge, and so one group.
            edge_group.scatter_reduce_(0, ids, group.int(), "amax")
        self._groups = Groups(edge_group)

        if (wanted := edge if targets is None else edge[:, targets]).numel() == 0:
            raise ValueError("Expected at least one triple to predict (got none)")
        self._blind = Counter.of(MessageGraph(triples[:0], 1, graph.num_relations))
        self._favoured = edge[:0, 0] if favoured is None else edge[:, favoured].flatten()
        if model.reader is None or targets is not None:
            self._folds = Folds.of_targets(self.graph, self._groups, wanted, examples)
        else:
            queries = None if favoured is not None else epochs * epoch_size
            self._folds = Folds.of_all(self.graph, self._groups, queries, examples)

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
        fold = self._folds.draw()
        edge = fold.edges[torch.randint(len(fold.edges), (batch,), device=device)].long()
        # A batch hides its answers, which must leave most of the favoured triples in sight.
        favoured = self._favoured
        favoured = favoured[fold.has(favoured)] if len(favoured) > 0 else favoured
        num_favoured = min(
            batch // 2, len(favoured), -(-len(self._favoured) // EDGES_PER_FAVOURED_QUERY)
        )
        if num_favoured > 0:
            edge[:num_favoured] = favoured[
                torch.randint(len(favoured), (num_favoured,), device=device)
            ]
        queries = graph.edges(edge)

        start, count = (part.unsqueeze(1) for part in graph.answer_ids(queries.head, queries.rel))
        shape = batch, OTHER_ANSWERS
        other = start + torch.randint(2**62, shape, device=device) % count
        wanted = torch.rand(shape, device=device) * OTHER_ANSWERS * fold.share < OTHER_SHARE * count
        other = other.where(wanted & fold.has(other), edge.unsqueeze(1))
        answer = torch.cat([edge.unsqueeze(1), other], 1).sort(1).values
        is_first = F.pad(answer.diff(dim=1) > 0, (1, 0), value=True)
        typical = queries.rel[num_favoured:]
        offset = torch.randint(1, max(2, len(typical)), (batch, OTHER_RELATIONS), device=device)
        place = torch.arange(batch, device=device).unsqueeze(1) - num_favoured + offset

        return PathDraw(
            anchor=queries.head,
            rel=torch.cat([queries.rel.unsqueeze(1), typical[place % len(typical)]], 1),
            answer=graph.adjacency.target[answer].long(),
            weight=is_first / is_first.sum(1, keepdim=True),
            is_typical=torch.arange(batch, device=device) >= num_favoured,
            hidden=self._groups.members(self._groups.of_triple[answer]),
            negatives=graph.sample(self.negatives),
            counter=self._counter(fold),
        )

    def _counter(self, fold: Fold) -> Counter | None:
        if self.model.reader is None:
            return None
        is_blind = self.blind_share > 0 and float(torch.rand(())) < self.blind_share
        return self._blind if is_blind else fold.counter

    def loss(self, draw: PathDraw) -> Tensor:
        """This rank's part of the mean loss of the draw's queries."""
        own = (part[self.world.share].contiguous() for part in draw[:5])
        anchor, rel, answer, weight, is_typical = own
        with self.graph.hiding(draw.hidden):
            view = self.model.view(self.graph, draw.counter, self.graph.num_nodes > LAZY_FROM)
            found = self.model.propagate(view, anchor, rel, edge_budget=self.edge_budget)
            node, (negatives, running_negatives) = found.negatives(draw.negatives)
            score, running = found.scores(answer)
        if self.types is not None:
            # The running scores keep all negatives, so the model learns the types for itself too.
            allowed = self.types.allowed_types(anchor, found.queries.rel)
            negatives = negatives.where(allowed.gather(1, self.types.node_type[node]), EXCLUDED)
        misses = _cross_entropy(score, negatives)
        misses = misses + RUNNING_WEIGHT * _cross_entropy(running, running_negatives)
        # Noise-contrastive estimation, which makes log_rel a probability without a sum over all.
        logit = found.queries.log_rel - (OTHER_RELATIONS * self._folds.shares[rel]).log()
        of_relations = F.softplus(-logit[:, 0]) + F.softplus(logit[:, 1:]).sum(1)
        total = (weight * misses).sum() + RELATION_WEIGHT * (of_relations * is_typical).sum()
        return total / len(draw.anchor)


def _cross_entropy(answers: Tensor, negatives: Tensor) -> Tensor:
    """Of picking each answer from among it and its query's negatives."""
    return F.softplus(negatives.logsumexp(1, keepdim=True) - answers)
