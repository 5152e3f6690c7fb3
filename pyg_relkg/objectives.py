"""What a training step minimises."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.batch_encoder import BatchEncoder
from pyg_relkg.distributed import ALONE, World
from pyg_relkg.losses import bce_loss, margin_loss, power_penalty, shared_softmax_loss
from pyg_relkg.nn import LinkPredictor
from pyg_relkg.ops.basic import dropout, narrow
from pyg_relkg.sampling import FilteredSampler, SharedSampler, Slice
from pyg_relkg.triples import Triples, TypeConstraint

ANSWERS_TOGETHER = 8
"""Without an encoder, about this many answers of a query share a batch, and one row of scores."""


@dataclass(frozen=True)
class LinkLoss:
    """The terms of the loss. The fields are the settings of the same names."""

    loss: str = "softmax"
    negatives: int = 256
    rival_anchor: bool = True
    margin: float = 1.0
    adversarial: float = 0.0
    negative_weight: float = 1.0
    penalty: str = "n3"
    penalty_weight: float = 0.0
    relation_weight: float = 0.0
    relation_rows: int = 0
    dropout: float = 0.0


class LinkObjective:
    """Predicts each batch of triples, in both directions, from the rest of the graph.

    Args:
        model: The model to train.
        triples: The training triples, on the model's device.
        terms: The loss.
        batch_size: The number of triples in a step.
        supervision: ``[triples]``. If given, only these are predicted and the others are the
            messages. By default each batch is hidden from the encoder in turn.
        group: ``[triples]``. Triples of one group give each other away, so they hide together.
        types: Keeps negatives to fitting node types.
        num_neighbors: The edges to sample for a node and relation, or 0 for the whole graph.
        world: The processes that share each batch.
    """

    def __init__(
        self,
        model: LinkPredictor,
        triples: Triples,
        terms: LinkLoss,
        batch_size: int,
        supervision: Tensor | None = None,
        group: Tensor | None = None,
        types: TypeConstraint | None = None,
        num_neighbors: int = 0,
        world: World = ALONE,
    ) -> None:
        self.model, self.head = model, model.head
        self.terms, self.batch_size, self.types, self.world = terms, batch_size, types, world
        num_nodes, num_relations = self.head.num_nodes, self.head.num_relations
        targets = triples if supervision is None else triples[supervision]
        queries = targets.with_reverse(num_relations)
        order = queries.keys(num_nodes).argsort(stable=True)
        self.queries = queries = queries[order]
        self._answers = self.encoding = None
        if model.encoder is None and terms.loss == "softmax":
            key = queries.rel * num_nodes + queries.head
            self._answers = key.unique_consecutive(return_counts=True)[1]
        else:
            if group is None:
                group = torch.arange(len(triples), device=order.device)
            self.query_group = (group if supervision is None else group[supervision]).repeat(2)[
                order
            ]
            if model.encoder is not None:
                self.encoding = BatchEncoder(model, triples, group, supervision, num_neighbors)
        if terms.loss == "softmax":
            counts = [num_nodes] if types is None else types.counts.tolist()
            self.shared = SharedSampler(queries, counts, terms.negatives)
        else:
            self.filtered = FilteredSampler(triples.with_reverse(num_relations), num_nodes, types)

    def __len__(self) -> int:
        # A single batch would leave the encoder no edges to learn from.
        least = 2 if self.encoding is not None and self.encoding.hides_batch else 1
        return max(least, -(-len(self.queries) // (2 * self.batch_size)))

    def batches(self) -> tuple[Tensor, ...]:
        """An epoch's positions in ``queries``."""
        if (answers := self._answers) is None:
            together = self.query_group
        else:
            parts = -(-answers // ANSWERS_TOGETHER)
            together = torch.randint_like(self.queries.rel, 2**62)
            together %= parts.repeat_interleave(answers)
            together += (parts.cumsum(0) - parts).repeat_interleave(answers)
        count = int(together.max()) + 1
        together = narrow(torch.randperm(count, device=together.device), count)[together]
        return together.argsort(stable=True).tensor_split(len(self))

    def loss(self, batch: Tensor) -> Tensor:
        """Every rank draws for the whole batch, and takes the loss of its own share of that."""
        head, terms, batch = self.head, self.terms, batch.sort().values
        triples, share, total = self.queries[batch], self.world.share, len(batch)
        if terms.loss == "softmax":
            slices = self.shared(batch)
            asked, parts = self._relation_queries(triples), len(slices)
            if not (slices := slices[share]):
                return torch.zeros(())
            anchor, rel = torch.cat([s.anchor for s in slices]), torch.cat([s.rel for s in slices])
            repeats = torch.cat([s.row.bincount() for s in slices])
            candidates = torch.cat([s.candidates for s in slices])
            answers = torch.cat([s.candidates[s.column] for s in slices])
            triples = Triples(
                anchor.repeat_interleave(repeats), rel.repeat_interleave(repeats), answers
            )
        else:
            negatives, mask = (each[share] for each in self.filtered(triples, terms.negatives))
            asked, parts = self._relation_queries(triples), total
            if len(triples := triples[share]) == 0:
                return torch.zeros(())
            anchor, rel, repeats = triples.head, triples.rel, torch.ones_like(triples.rel)
            candidates = torch.cat([triples.tail.unsqueeze(1), negatives], dim=1).flatten()
        all_asked, asked = len(asked), asked[self.world.rank :: min(parts, self.world.size)]

        # Each entity is looked up once, so the table's gradient has each row once.
        wanted = anchor, candidates, asked.head, asked.tail
        ids, place = torch.cat(wanted).unique(return_inverse=True)
        if self.encoding is None:
            table = head.entities(ids)
        else:
            table = self.encoding(ids, self.query_group[batch])
        rows = dropout(table.index_select(0, place), terms.dropout, self.model.training)
        x, y, *ends = rows.split([len(part) for part in wanted])
        query = head.query(x, rel)

        if terms.loss == "softmax":
            loss = self._softmax(slices, Triples(anchor, rel, anchor), x, query, y) / total
        else:
            scores = head.compare(query, y.unflatten(0, (len(triples), -1)), rel)
            loss = self._pairwise(scores[:, 0], scores[:, 1:], mask) * (len(triples) / total)
        if terms.penalty_weight > 0:
            penalty = self._penalty(triples, ids, table, query, repeats)
            loss = loss + terms.penalty_weight / total * penalty
        if len(asked) > 0:
            misses = F.cross_entropy(head.score_relations(*ends), asked.rel, reduction="sum")
            loss = loss + terms.relation_weight / all_asked * misses
        return loss

    def _relation_queries(self, triples: Triples) -> Triples:
        """Some of a batch's triples, turned forward, whose relations are to be predicted."""
        count = min(-(-len(triples) // 2), self.terms.relation_rows or len(triples))
        picked = torch.randperm(len(triples), device=triples.rel.device)
        some = triples[picked[: count if self.terms.relation_weight > 0 else 0]]
        turned = some.flip(-self.head.num_relations).stack()
        return Triples(*turned.where(turned[1] >= 0, some.stack()))

    def _softmax(
        self, slices: list[Slice], loops: Triples, x: Tensor, query: Tensor, candidates: Tensor
    ) -> Tensor:
        """The sum over the slices' triples. ``loops`` has each query with its own anchor."""
        sizes = [len(s.anchor) for s in slices]
        anchors: Sequence[Tensor | None] = [None] * len(slices)
        if self.terms.rival_anchor:  # An anchor is close to its own query, yet seldom drawn.
            itself = self.head.compare(query, x.unsqueeze(1), loops.rel).squeeze(1)
            if self.types is not None:
                itself = itself.where(self.types.fits(loops), -torch.inf)
            anchors = itself.split(sizes)
        parts = query.split(sizes), candidates.split([len(s.candidates) for s in slices]), anchors
        return torch.stack(list(map(self._slice_loss, slices, *parts))).sum()

    def _slice_loss(
        self, part: Slice, query: Tensor, candidates: Tensor, itself: Tensor | None
    ) -> Tensor:
        head, allowed = self.head, None
        if self.types is not None:
            allowed = self.types.allowed(part.anchor, part.rel, part.candidates)
        factors = head.factors(query, candidates, part.rel)
        left, right = factors or (head.compare(query, candidates, part.rel), None)
        euclidean = factors is not None and head.p_norm is not None
        answers = part.row, part.column
        rival = None if itself is None else (part.anchor_column, itself)
        mean = shared_softmax_loss(left, right, answers, part.log_weight, allowed, euclidean, rival)
        return len(part.row) * mean

    def _pairwise(self, pos: Tensor, neg: Tensor, mask: Tensor) -> Tensor:
        terms = self.terms
        if terms.loss == "margin":
            return margin_loss(pos, neg, terms.margin, mask)
        lift = 0.0 if self.head.p_norm is None else terms.margin  # Minus a distance is below 0.
        return bce_loss(pos + lift, neg + lift, terms.adversarial, mask, terms.negative_weight)

    def _penalty(
        self, triples: Triples, ids: Tensor, table: Tensor, query: Tensor, repeats: Tensor
    ) -> Tensor:
        """The sum over ``triples``, from their distinct entities and queries."""
        head, penalty = self.head, self.terms.penalty
        ends = triples.tail if penalty == "dura" else triples.edge_index.flatten()
        uses = torch.searchsorted(ids, ends).bincount(minlength=len(ids))
        p = 3 if penalty == "n3" else 2
        entities = (power_penalty(table, p, head.is_complex) * uses).sum()
        if penalty == "dura":
            return entities + (power_penalty(query, 2) * repeats).sum()
        return entities + head.relation_penalty(triples.rel, p)
