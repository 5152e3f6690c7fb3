"""Keeps from a model the edges that would give a step's answers away."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_relkg.neighbors import MessageGraph, Subgraph
from pyg_relkg.ops.basic import expand_ranges, narrow, pointers


class Groups:
    """Triples or edges that hide together. ``of_triple`` numbers each one's group from 0."""

    def __init__(self, of_triple: Tensor) -> None:
        self.of_triple = of_triple
        self._members = narrow(of_triple.argsort(), len(of_triple))
        self._first_member = pointers(of_triple, int(of_triple.max()) + 1)

    def members(self, groups: Tensor) -> Tensor:
        """Returns the positions of all triples in these groups, each once."""
        groups = groups.unique().long()
        start, stop = self._first_member[groups].long(), self._first_member[groups + 1].long()
        return self._members[expand_ranges(start, stop - start)[1]].long()


class EdgeHiding:
    """Divides a graph into the triples that a step predicts and those that its encoder sees.

    Args:
        graph: The training triples.
        group: ``[triples]``. Triples of one group give each other away, so they hide together.
        supervision: ``[triples]``. If given, only these are predicted and the others are the
            messages. By default each batch is hidden in turn.
        hops: If given, the edges to sample for a node and relation in each layer.
    """

    def __init__(
        self,
        graph: MessageGraph,
        group: Tensor,
        supervision: Tensor | None = None,
        hops: list[int] | None = None,
    ) -> None:
        self.groups, self.hops, self.hides_batch = Groups(group), hops, supervision is None
        self.messages = graph
        self.supervised = torch.arange(len(group), device=group.device)
        if supervision is not None:
            self.messages = replace(graph, triples=graph.triples[~supervision])
            self.supervised = self.supervised[supervision]

    def visible(self, entities: Tensor, groups: Tensor) -> MessageGraph | Subgraph:
        """Returns what an encoder may use for ``entities`` while ``groups`` are predicted."""
        triples = self.messages.triples
        hidden = self.groups.members(groups) if self.hides_batch else groups[:0]
        if self.hops is not None:
            return self.messages.sampler(entities, self.hops, triples[hidden])
        is_visible = torch.ones_like(triples.rel, dtype=torch.bool).index_fill_(0, hidden, False)
        return replace(self.messages, triples=triples[is_visible])
