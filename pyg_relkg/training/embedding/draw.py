"""Draws the steps of an embedding model: all that is random, and all whose shape can vary.

This runs on the CPU for any device, so that a GPU never has to report a shape.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_relkg._utils.distributed import World
from pyg_relkg.config.settings import LinkLoss
from pyg_relkg.neighbors import MessageGraph, Subgraph
from pyg_relkg.ops.basic import narrow, send
from pyg_relkg.ops.embedding.blocks import padded
from pyg_relkg.ops.embedding.gather import Lookup
from pyg_relkg.sampling import FilteredSampler, SharedSampler, Slices
from pyg_relkg.training.hiding import EdgeHiding
from pyg_relkg.triples import Triples, TypeConstraint

ANSWERS_TOGETHER = 8
"""Without an encoder, about this many answers of a query share a batch, and one row of scores."""


class Queries(NamedTuple):
    """One rank's queries, with the candidates that they are scored against."""

    anchor: Tensor
    rel: Tensor
    num_answers: Tensor
    """``[queries]``. How many of the batch's triples each query stands for."""
    answers: Tensor
    """``[triples]``, query by query."""
    candidates: Tensor
    """Those of all slices, or else each query's answer and negatives, in one vector."""
    slices: Slices | None
    """With the softmax loss, the queries that share their candidates."""
    allowed: Tensor | None
    """Which of each query's candidates may be negatives."""
    anchor_allowed: Tensor | None
    """``[queries]``. Whether a query's own entity is of a type that could answer it."""


class LinkDraw(NamedTuple):
    """One rank's part of a step."""

    queries: Queries
    batch_size: int
    """The number of triples over all ranks."""
    relation_triples: Triples
    """The triples whose relation is predicted."""
    relation_batch_size: int
    lookup: Lookup
    """The entities: the anchors, the candidates, and both ends of ``relation_triples``."""
    relations: Tensor
    relation_uses: Tensor
    graph: MessageGraph | Subgraph | None
    """What the encoder may see, if there is one."""


def sent(value: Any, device: torch.device) -> Any:
    """Returns a draw, or a part of one, on ``device``."""
    if isinstance(value, Tensor):
        return send(value, device)
    if isinstance(value, Triples):
        return Triples(*send(value.stack(), device))
    if isinstance(value, MessageGraph):
        return replace(value, triples=sent(value.triples, device))
    if isinstance(value, tuple):
        return type(value)(*(sent(field, device) for field in value))
    return [sent(item, device) for item in value] if isinstance(value, list) else value


class LinkSampler:
    """The arguments are those of :class:`~pyg_relkg.training.embedding.objective.LinkObjective`."""

    def __init__(
        self,
        graph: MessageGraph,
        terms: LinkLoss,
        batch_size: int,
        hiding: EdgeHiding | None,
        types: TypeConstraint | None,
        world: World,
    ) -> None:
        self.graph, self.terms, self.batch_size = graph, terms, batch_size
        self.hiding, self.types, self.world = hiding, types, world
        num_nodes, num_relations = graph.num_nodes, graph.num_relations
        supervised = torch.arange(len(graph.triples)) if hiding is None else hiding.supervised
        both_ways = graph.triples[supervised].with_reverse(num_relations)
        order = both_ways.keys(num_nodes).argsort(stable=True)
        self.triples = both_ways[order]
        """The triples to predict, as tail queries in both directions."""

        # What shares a batch: the triples that hide together, or else some answers of one query.
        self._group = None
        if hiding is not None or terms.loss != "softmax":
            group = supervised if hiding is None else hiding.groups.of_triple[supervised]
            self._group = group.repeat(2)[order]

        if terms.loss == "softmax":
            counts = [num_nodes] if types is None else types.counts.tolist()
            self.shared = SharedSampler(self.triples, counts, terms.negatives)
        else:
            known = graph.triples.with_reverse(num_relations)
            self.filtered = FilteredSampler(known, num_nodes, types)

    def __len__(self) -> int:
        # A single batch would leave the encoder no edges to learn from.
        least = 2 if self.hiding is not None and self.hiding.hides_batch else 1
        return max(least, -(-len(self.triples) // (2 * self.batch_size)))

    def batches(self) -> tuple[Tensor, ...]:
        """Returns an epoch's batches, as positions in ``triples``."""
        group = self._answer_groups() if self._group is None else self._group
        count = int(group.max()) + 1
        turn = narrow(torch.randperm(count), count)[group]
        return turn.argsort(stable=True).tensor_split(len(self))

    def _answer_groups(self) -> Tensor:
        """Deals each query's answers at random into groups of about ``ANSWERS_TOGETHER``."""
        query = self.triples.rel * self.graph.num_nodes + self.triples.head
        num_answers = query.unique_consecutive(return_counts=True)[1]
        num_groups = -(-num_answers // ANSWERS_TOGETHER)
        group = torch.randint_like(self.triples.rel, 2**62)
        group %= num_groups.repeat_interleave(num_answers)
        return group.add_((num_groups.cumsum(0) - num_groups).repeat_interleave(num_answers))

    def draw(self, batch: Tensor) -> LinkDraw | None:
        """Returns this rank's part of the step, or ``None`` if the batch is too small to share.

        All ranks take the same random numbers, but each does the index work of its own part.
        """
        batch, world = batch.sort().values, self.world
        is_shared = self.terms.loss == "softmax"
        if world.rank >= (num_parts := self.shared.count(batch) if is_shared else len(batch)):
            return None
        queries = self._shared_queries(batch) if is_shared else self._separate_queries(batch)
        all_relation_triples = self._relation_triples(batch)
        relation_triples = all_relation_triples[world.rank :: min(num_parts, world.size)]

        wanted = queries.anchor, queries.candidates, relation_triples.head, relation_triples.tail
        entities, rows = torch.cat(wanted).unique(return_inverse=True)
        penalised = [queries.answers]
        if self.terms.penalty != "dura":  # DURA has the query's vector in its anchor's place.
            penalised.append(queries.anchor.repeat_interleave(queries.num_answers))
        uses = torch.searchsorted(entities, torch.cat(penalised)).bincount(minlength=len(entities))
        relations, relation_uses = queries.rel.repeat_interleave(queries.num_answers).unique(
            return_counts=True
        )

        graph = None
        if self.hiding is not None and self._group is not None:
            graph = self.hiding.visible(entities, self._group[batch])
        return LinkDraw(
            queries,
            len(batch),
            relation_triples,
            len(all_relation_triples),
            Lookup(entities, uses, rows, list(map(len, wanted))),
            relations,
            relation_uses,
            graph,
        )

    def _shared_queries(self, batch: Tensor) -> Queries:
        slices = self.shared.draw(batch, self.world.rank, self.world.size)
        anchor, rel, candidates, _, row, column, _ = slices.joined
        by_slice = padded(candidates, slices.blocks.columns)
        allowed = anchor_allowed = None
        if (types := self.types) is not None:
            kind = types.node_type[by_slice].index_select(0, slices.of_query)
            allowed = types.allowed_types(anchor, rel).gather(1, kind)
            anchor_allowed = types.fits(Triples(anchor, rel, anchor))
        return Queries(
            anchor,
            rel,
            num_answers=row.bincount(),
            answers=by_slice[slices.of_query[row], column],
            candidates=candidates,
            slices=slices,
            allowed=allowed,
            anchor_allowed=anchor_allowed,
        )

    def _separate_queries(self, batch: Tensor) -> Queries:
        triples = self.triples[batch]
        negatives, mask = self.filtered(triples, self.terms.negatives)
        share = self.world.share
        own = triples[share]
        return Queries(
            own.head,
            own.rel,
            num_answers=torch.ones_like(own.rel),
            answers=own.tail,
            candidates=torch.cat([own.tail.unsqueeze(1), negatives[share]], dim=1).flatten(),
            slices=None,
            allowed=mask[share],
            anchor_allowed=None,
        )

    def _relation_triples(self, batch: Tensor) -> Triples:
        """Some of a batch's triples, each in its forward direction."""
        count = min(-(-len(batch) // 2), self.terms.relation_rows or len(batch))
        shuffled = torch.randperm(len(batch))
        some = self.triples[batch[shuffled[: count if self.terms.relation_weight > 0 else 0]]]
        is_reversed = some.rel >= self.graph.num_relations
        turned = some.flip(-self.graph.num_relations)
        return Triples(*torch.where(is_reversed, turned.stack(), some.stack()))
