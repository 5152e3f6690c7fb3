"""What a training step minimises."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_relkg.losses import (
    bce_loss,
    margin_loss,
    power_penalty,
    shared_softmax_loss,
    softmax_loss,
)
from pyg_relkg.nn import LinkPredictor
from pyg_relkg.ops.basic import dropout
from pyg_relkg.sampling import FilteredSampler, SharedNegatives, shared_negatives
from pyg_relkg.triples import Triples, TypeConstraint

# A large batch draws negatives for each slice of this many queries. That costs the same as one
# draw, and many more entities get a gradient in each step.
SHARING_QUERIES = 1000


@dataclass(frozen=True)
class LinkLoss:
    """The terms of the loss. The fields are the settings of the same names."""

    loss: str = "softmax"
    negatives: int = 1000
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
        everything = torch.arange(len(triples), device=triples.head.device)
        self.group = everything if group is None else group
        self.targets = everything if supervision is None else everything[supervision]
        self.fixed_messages = None if supervision is None else triples[~supervision]
        if terms.loss != "softmax":
            known = triples.with_reverse(self.head.num_relations)
            self.sampler = FilteredSampler(known, self.head.num_nodes, types)

    def __len__(self) -> int:
        return -(-self.targets.numel() // self.batch_size)

    def batches(self) -> tuple[Tensor, ...]:
        """An epoch's positions in ``triples``, with each group's side by side."""
        turn = torch.randperm(len(self.triples), device=self.group.device)
        order = turn[self.group[self.targets]].argsort(stable=True)
        return self.targets[order].tensor_split(len(self))

    def messages(self, batch: Tensor) -> Triples:
        """What the encoder sees. It adds the reverses itself, so those are hidden as well."""
        if self.fixed_messages is not None:
            return self.fixed_messages
        hidden = torch.zeros_like(self.group, dtype=torch.bool)
        hidden[self.group[batch]] = True
        return self.triples[~hidden[self.group]]

    def loss(self, batch: Tensor) -> Tensor:
        head, terms, size = self.head, self.terms, batch.numel()
        z = None if self.model.encoder is None else self.model.encode(self.messages(batch))
        queries = self.triples[batch].with_reverse(head.num_relations)
        if terms.loss == "softmax":
            counts = head.num_nodes if self.types is None else self.types.counts.tolist()
            everyone = not 0 < terms.negatives < head.num_nodes
            answers = queries.tail.split(2 * size if everyone else SHARING_QUERIES)
            draws = shared_negatives(answers, counts, terms.negatives)
            negatives = torch.stack([draw.ids for draw in draws])
        else:
            negatives, mask = self.sampler(queries, terms.negatives)

        # A single lookup, because each one makes a gradient as large as the table.
        rows = head.entities(torch.cat([queries.head, negatives.flatten()]), z)
        rows = dropout(rows, terms.dropout, self.model.training)
        x, candidates = rows.split([2 * size, negatives.numel()])
        candidates = candidates.unflatten(0, negatives.shape)
        query = head.query(x, queries.rel)
        pos = head.compare(query, x.roll(size, 0).unsqueeze(1), queries.rel).squeeze(1)

        if terms.loss == "softmax":
            step = answers[0].numel()
            parts = [queries[start : start + step] for start in range(0, 2 * size, step)]
            slices = zip(parts, query.split(step), pos.split(step), candidates, draws, strict=True)
            loss = torch.stack([len(s[0]) * self._softmax(*s) for s in slices]).sum() / (2 * size)
        else:
            neg = head.compare(query, candidates, queries.rel)
            if terms.loss == "margin":
                loss = margin_loss(pos, neg, terms.margin, mask)
            else:  # Minus a distance is never positive, so the margin lifts it.
                lift = 0.0 if head.p_norm is None else terms.margin
                loss = bce_loss(pos + lift, neg + lift, terms.adversarial, mask)

        if terms.penalty_weight > 0:
            loss = loss + terms.penalty_weight / (2 * size) * self._penalty(x, query, queries.rel)
        if terms.relation_weight > 0:
            count = min(size, terms.relation_rows or size)
            scores = head.score_relations(x[:count], x[size : size + count])
            loss = loss + terms.relation_weight * F.cross_entropy(scores, queries.rel[:count])
        return loss

    def _softmax(
        self,
        queries: Triples,
        query: Tensor,
        pos: Tensor,
        candidates: Tensor,
        shared: SharedNegatives,
    ) -> Tensor:
        bias = None
        if self.types is None:  # Lowering the answer is the same as raising all its rivals.
            pos = pos - shared.log_weight[0]
        else:
            allowed = self.types.allowed(queries.head, queries.rel, shared.ids)
            bias = shared.log_weight.where(allowed, -torch.inf)
        if (factors := self.head.factors(query, candidates, queries.rel)) is not None:
            euclidean = self.head.p_norm is not None
            return shared_softmax_loss(pos, *factors, shared.own, bias, euclidean)
        neg = self.head.compare(query, candidates, queries.rel)
        mask = shared.ids != queries.tail.unsqueeze(1)
        return softmax_loss(pos, neg if bias is None else neg + bias, mask)

    def _penalty(self, x: Tensor, query: Tensor, rel: Tensor) -> Tensor:
        if self.terms.penalty == "dura":
            return power_penalty(x, 2).sum() + power_penalty(query, 2).sum()
        p = 3 if self.terms.penalty == "n3" else 2
        # Each row of `x` is the anchor of one query and the answer of another.
        entities = 2 * power_penalty(x, p, self.head.is_complex).sum()
        return entities + self.head.relation_penalty(rel, p)
