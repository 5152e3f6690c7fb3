"""What a training step of an embedding model minimises."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.config.settings import LinkLoss
from pyg_relkg.losses import bce_loss, margin_loss, power_penalty, shared_softmax_loss
from pyg_relkg.neighbors import MessageGraph, Subgraph
from pyg_relkg.nn import LinkPredictor, ScoringHead
from pyg_relkg.ops.embedding.blocks import padded
from pyg_relkg.ops.embedding.gather import gather_rows
from pyg_relkg.sampling import Slices
from pyg_relkg.training.embedding.draw import LinkDraw, LinkSampler, Queries, sent
from pyg_relkg.training.hiding import EdgeHiding
from pyg_relkg.triples import TypeConstraint


class LinkObjective:
    """Predicts each batch of triples, in both directions, from the rest of the graph.

    Args:
        model: The model to train.
        graph: The training triples. They are on the CPU, as are ``hiding`` and ``types``.
        terms: The loss.
        batch_size: The number of triples in a step.
        hiding: What an encoder must not see. A head alone needs none.
        types: Keeps negatives to fitting node types.
        world: The processes that share each batch.
    """

    def __init__(
        self,
        model: LinkPredictor,
        graph: MessageGraph,
        terms: LinkLoss,
        batch_size: int,
        hiding: EdgeHiding | None = None,
        types: TypeConstraint | None = None,
        world: World = ALONE,
    ) -> None:
        self.model, self.head, self.terms = model, model.head, terms
        self._power = 3 if terms.penalty == "n3" else 2
        self.sampler = LinkSampler(graph, terms, batch_size, hiding, types, world)

    def __len__(self) -> int:
        return len(self.sampler)

    def batches(self) -> Sequence[Tensor]:
        return self.sampler.batches()

    def draw(self, batch: Tensor) -> LinkDraw | None:
        draw, device = self.sampler.draw(batch), self.head.node_emb.weight.device
        return draw if device.type == "cpu" else sent(draw, device)

    def loss(self, draw: LinkDraw) -> Tensor:
        head, terms, queries = self.model.scoring_head(), self.terms, draw.queries
        anchors, candidates, heads, tails, penalty = self._gather(draw)
        query = head.query(anchors, queries.rel)  # [queries, d]

        if queries.slices is not None:
            mean = self._softmax_mean(head, queries, queries.slices, anchors, query, candidates)
        else:
            mean = self._pairwise_mean(head, queries, query, candidates)
        loss = mean * (len(queries.answers) / draw.batch_size)
        if terms.penalty_weight > 0:
            penalty = penalty + self._relation_penalty(head, draw, query)
            loss = loss + terms.penalty_weight / draw.batch_size * penalty
        if len(draw.relation_triples) > 0:
            scores = head.score_relations(heads, tails)
            misses = F.cross_entropy(scores, draw.relation_triples.rel, reduction="sum")
            loss = loss + terms.relation_weight / draw.relation_batch_size * misses
        return loss

    def _gather(self, draw: LinkDraw) -> tuple[Tensor, ...]:
        """The vectors of the lookup's parts after dropout, and the penalty on the entities."""
        head, terms, lookup = self.head, self.terms, draw.lookup
        if draw.graph is None and head.scores_its_tables:
            tables, sparse = [t.weight for t in head.entity_tables()], head.node_emb.sparse
        else:
            tables, sparse = [*self._vectors(draw).chunk(2 if head.is_complex else 1, 1)], False
            lookup = lookup._replace(ids=torch.arange(len(lookup.ids), device=lookup.ids.device))
        rate = terms.dropout if self.model.training else 0
        imaginary = tables[1] if head.is_complex else None
        power = self._power if terms.penalty_weight > 0 else None
        return gather_rows(tables[0], imaginary, lookup, rate, power, sparse)

    def _vectors(self, draw: LinkDraw) -> Tensor:
        """``[entities, d]``, for the distinct entities of the step."""
        if isinstance(draw.graph, Subgraph):
            return self.head.entities(z=self.model.encode_sampled(draw.graph))
        z = None if draw.graph is None else self.model.encode(draw.graph)
        return self.head.entities(draw.lookup.ids, z)

    def _softmax_mean(
        self,
        head: ScoringHead,
        queries: Queries,
        slices: Slices,
        anchors: Tensor,
        query: Tensor,
        candidates: Tensor,
    ) -> Tensor:
        joined, blocks, of_query = slices
        own_negative = None
        if self.terms.rival_anchor:  # An anchor is close to its own query, yet seldom drawn.
            score = head.compare(query, anchors.unsqueeze(1), queries.rel).squeeze(1)
            if queries.anchor_allowed is not None:
                score = score.where(queries.anchor_allowed, -torch.inf)
            own_negative = joined.anchor_column, score
        return shared_softmax_loss(
            head.compare_blocks(query, candidates, queries.rel, blocks),
            None,
            (joined.row, joined.column),
            padded(joined.log_weight, blocks.columns, -torch.inf).index_select(0, of_query),
            queries.allowed,
            own_negative=own_negative,
        )

    def _pairwise_mean(
        self, head: ScoringHead, queries: Queries, query: Tensor, candidates: Tensor
    ) -> Tensor:
        terms, mask = self.terms, queries.allowed
        scores = head.compare(query, candidates.unflatten(0, (len(query), -1)), queries.rel)
        pos, neg = scores[:, 0], scores[:, 1:]
        if terms.loss == "margin":
            return margin_loss(pos, neg, terms.margin, mask)
        lift = 0.0 if head.p_norm is None else terms.margin  # Minus a distance is below 0.
        return bce_loss(pos + lift, neg + lift, terms.adversarial, mask, terms.negative_weight)

    def _relation_penalty(self, head: ScoringHead, draw: LinkDraw, query: Tensor) -> Tensor:
        """The sum over the triples, from their distinct relations, or for DURA their queries."""
        if self.terms.penalty == "dura":
            return (power_penalty(query, 2) * draw.queries.num_answers).sum()
        return (head.relation_penalty(draw.relations, self._power) * draw.relation_uses).sum()
