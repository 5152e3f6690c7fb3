"""What a training step minimises."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.losses import bce_loss, margin_loss, power_penalty, shared_softmax_loss
from pyg_relkg.nn import LinkPredictor
from pyg_relkg.ops.basic import dropout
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
    ) -> None:
        self.model, self.head, self.triples = model, model.head, triples
        self.terms, self.batch_size, self.types = terms, batch_size, types
        num_nodes, num_relations = self.head.num_nodes, self.head.num_relations
        everything = torch.arange(len(triples), device=triples.head.device)
        self.group = everything if group is None else group
        self.fixed_messages = None if supervision is None else triples[~supervision]
        targets = everything if supervision is None else everything[supervision]
        queries = triples[targets].with_reverse(num_relations)
        order = queries.keys(num_nodes).argsort(stable=True)
        self.queries, self.query_group = queries[order], self.group[targets].repeat(2)[order]
        if terms.loss == "softmax":
            counts = [num_nodes] if types is None else types.counts.tolist()
            self.shared = SharedSampler(self.queries, counts, terms.negatives)
        else:
            self.filtered = FilteredSampler(triples.with_reverse(num_relations), num_nodes, types)

    def __len__(self) -> int:
        hides_batch = self.model.encoder is not None and self.fixed_messages is None
        # A single batch would leave the encoder no edges to learn from.
        return max(2 if hides_batch else 1, -(-len(self.queries) // (2 * self.batch_size)))

    def batches(self) -> tuple[Tensor, ...]:
        """An epoch's positions in ``queries``."""
        together = self.query_group
        if self.model.encoder is None and self.terms.loss == "softmax":
            key = self.queries.rel * self.head.num_nodes + self.queries.head
            _, query, answers = key.unique_consecutive(return_inverse=True, return_counts=True)
            parts = -(-answers // ANSWERS_TOGETHER)
            part = torch.randint_like(query, 2**62) % parts[query]
            together = (parts.cumsum(0) - parts)[query] + part
        turn = torch.randperm(int(together.max()) + 1, device=together.device)
        return turn[together].argsort(stable=True).tensor_split(len(self))

    def messages(self, batch: Tensor) -> Triples:
        """What the encoder sees. It adds the reverses itself, so those are hidden as well."""
        if self.fixed_messages is not None:
            return self.fixed_messages
        hidden = torch.zeros_like(self.group, dtype=torch.bool)
        hidden[self.query_group[batch]] = True
        return self.triples[~hidden[self.group]]

    def loss(self, batch: Tensor) -> Tensor:
        head, terms, batch = self.head, self.terms, batch.sort().values
        triples = self.queries[batch]
        if terms.loss == "softmax":
            slices = self.shared(batch)
            anchor, rel = torch.cat([s.anchor for s in slices]), torch.cat([s.rel for s in slices])
            repeats = torch.cat([s.row.bincount() for s in slices])
            candidates = torch.cat([s.candidates for s in slices])
        else:
            anchor, rel, repeats = triples.head, triples.rel, torch.ones_like(batch)
            negatives, mask = self.filtered(triples, terms.negatives)
            candidates = torch.cat([triples.tail.unsqueeze(1), negatives], dim=1).flatten()
        asked = self._relation_queries(triples)

        # Each entity is looked up once, so the table's gradient has each row once.
        wanted = anchor, candidates, asked.head, asked.tail
        ids, place = torch.cat(wanted).unique(return_inverse=True)
        z = None if self.model.encoder is None else self.model.encode(self.messages(batch))
        table = head.entities(ids, z)
        rows = dropout(table.index_select(0, place), terms.dropout, self.model.training)
        x, y, *ends = rows.split([len(part) for part in wanted])
        query = head.query(x, rel)

        if terms.loss == "softmax":
            # An anchor is close to its own query, yet seldom drawn, so it always competes.
            itself = head.compare(query, x.unsqueeze(1), rel).squeeze(1)
            if self.types is not None:
                itself = itself.where(self.types.fits(Triples(anchor, rel, anchor)), -torch.inf)
            sizes = [len(s.anchor) for s in slices]
            parts = (
                query.split(sizes),
                y.split([len(s.candidates) for s in slices]),
                itself.split(sizes),
            )
            loss = torch.stack(list(map(self._softmax, slices, *parts))).sum() / len(batch)
        else:
            scores = head.compare(query, y.unflatten(0, (len(batch), -1)), rel)
            loss = self._pairwise(scores[:, 0], scores[:, 1:], mask)
        if terms.penalty_weight > 0:
            penalty = self._penalty(triples, ids, table, query, repeats)
            loss = loss + terms.penalty_weight / len(batch) * penalty
        if len(asked) > 0:
            scores = head.score_relations(*ends)
            loss = loss + terms.relation_weight * F.cross_entropy(scores, asked.rel)
        return loss

    def _relation_queries(self, triples: Triples) -> Triples:
        """Some of a batch's triples, turned forward, whose relations are to be predicted."""
        count = min(-(-len(triples) // 2), self.terms.relation_rows or len(triples))
        picked = torch.randperm(len(triples), device=triples.rel.device)
        some = triples[picked[: count if self.terms.relation_weight > 0 else 0]]
        turned = some.flip(-self.head.num_relations).stack()
        return Triples(*turned.where(turned[1] >= 0, some.stack()))

    def _softmax(self, part: Slice, query: Tensor, candidates: Tensor, itself: Tensor) -> Tensor:
        head, allowed = self.head, None
        if self.types is not None:
            allowed = self.types.allowed(part.anchor, part.rel, part.candidates)
        factors = head.factors(query, candidates, part.rel)
        left, right = factors or (head.compare(query, candidates, part.rel), None)
        euclidean = factors is not None and head.p_norm is not None
        answers = part.row, part.column
        rival = (part.anchor_column, itself) if self.terms.rival_anchor else None
        mean = shared_softmax_loss(left, right, answers, part.log_weight, allowed, euclidean, rival)
        return len(part.row) * mean

    def _pairwise(self, pos: Tensor, neg: Tensor, mask: Tensor) -> Tensor:
        terms = self.terms
        if terms.loss == "margin":
            return margin_loss(pos, neg, terms.margin, mask)
        lift = 0.0 if self.head.p_norm is None else terms.margin  # Minus a distance is below 0.
        return bce_loss(pos + lift, neg + lift, terms.adversarial, mask)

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
