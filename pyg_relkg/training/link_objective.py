"""What a training step of an embedding model minimises."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg._utils.distributed import ALONE, World
from pyg_relkg.losses import bce_loss, margin_loss, power_penalty, shared_softmax_loss
from pyg_relkg.neighbors import MessageGraph, Subgraph
from pyg_relkg.nn import LinkPredictor
from pyg_relkg.ops.basic import dropout
from pyg_relkg.sampling import Slice
from pyg_relkg.training.hiding import EdgeHiding
from pyg_relkg.training.link_draw import LinkDraw, LinkSampler, Queries
from pyg_relkg.training.settings import LinkLoss
from pyg_relkg.triples import TypeConstraint


class LinkObjective:
    """Predicts each batch of triples, in both directions, from the rest of the graph.

    Args:
        model: The model to train.
        graph: The training triples, on the model's device.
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
        self.sampler = LinkSampler(graph, terms, batch_size, hiding, types, world)

    def __len__(self) -> int:
        return len(self.sampler)

    def batches(self) -> Sequence[Tensor]:
        return self.sampler.batches()

    def draw(self, batch: Tensor) -> LinkDraw | None:
        return self.sampler.draw(batch)

    def loss(self, draw: LinkDraw) -> Tensor:
        head, terms, queries = self.head, self.terms, draw.queries
        if isinstance(draw.graph, Subgraph):
            table = head.entities(z=self.model.encode_sampled(draw.graph))  # [entities, d]
        else:
            table = head.entities(draw.entities, self.model.encode(draw.graph))
        rows = dropout(table.index_select(0, draw.rows), terms.dropout, self.model.training)
        sizes = [len(queries.anchor), len(queries.candidates), *[len(draw.relation_triples)] * 2]
        anchors, candidates, heads, tails = rows.split(sizes)
        query = head.query(anchors, queries.rel)  # [queries, d]

        if terms.loss == "softmax":
            loss = self._softmax_sum(queries, anchors, query, candidates) / draw.batch_size
        else:
            loss = self._pairwise_mean(queries, query, candidates) * (len(query) / draw.batch_size)
        if terms.penalty_weight > 0:
            loss = loss + terms.penalty_weight / draw.batch_size * self._penalty(draw, table, query)
        if len(draw.relation_triples) > 0:
            scores = head.score_relations(heads, tails)
            misses = F.cross_entropy(scores, draw.relation_triples.rel, reduction="sum")
            loss = loss + terms.relation_weight / draw.relation_batch_size * misses
        return loss

    def _softmax_sum(
        self, queries: Queries, anchors: Tensor, query: Tensor, candidates: Tensor
    ) -> Tensor:
        slices = queries.slices
        rows, columns = [len(s.anchor) for s in slices], [len(s.candidates) for s in slices]
        anchor_scores: Sequence[Tensor | None] = [None] * len(slices)
        if self.terms.rival_anchor:  # An anchor is close to its own query, yet seldom drawn.
            scores = self.head.compare(query, anchors.unsqueeze(1), queries.rel).squeeze(1)
            if queries.anchor_allowed is not None:
                scores = scores.where(queries.anchor_allowed, -torch.inf)
            anchor_scores = scores.split(rows)
        parts = query.split(rows), candidates.split(columns), queries.allowed, anchor_scores
        return torch.stack(list(map(self._slice_sum, slices, *parts))).sum()

    def _slice_sum(
        self,
        part: Slice,
        query: Tensor,
        candidates: Tensor,
        allowed: Tensor | None,
        anchor_score: Tensor | None,
    ) -> Tensor:
        factors = self.head.factors(query, candidates, part.rel)
        left, right = factors or (self.head.compare(query, candidates, part.rel), None)
        mean = shared_softmax_loss(
            left,
            right,
            (part.row, part.column),
            part.log_weight,
            allowed,
            euclidean=factors is not None and self.head.p_norm is not None,
            own_negative=None if anchor_score is None else (part.anchor_column, anchor_score),
        )
        return len(part.row) * mean

    def _pairwise_mean(self, queries: Queries, query: Tensor, candidates: Tensor) -> Tensor:
        terms, (mask,) = self.terms, queries.allowed
        scores = self.head.compare(query, candidates.unflatten(0, (len(query), -1)), queries.rel)
        pos, neg = scores[:, 0], scores[:, 1:]
        if terms.loss == "margin":
            return margin_loss(pos, neg, terms.margin, mask)
        lift = 0.0 if self.head.p_norm is None else terms.margin  # Minus a distance is below 0.
        return bce_loss(pos + lift, neg + lift, terms.adversarial, mask, terms.negative_weight)

    def _penalty(self, draw: LinkDraw, table: Tensor, query: Tensor) -> Tensor:
        """The sum over the triples, from their distinct entities, queries and relations."""
        p = 3 if self.terms.penalty == "n3" else 2
        entities = (power_penalty(table, p, self.head.is_complex) * draw.entity_uses).sum()
        if self.terms.penalty == "dura":
            return entities + (power_penalty(query, 2) * draw.queries.num_answers).sum()
        return entities + (self.head.relation_penalty(draw.relations, p) * draw.relation_uses).sum()
