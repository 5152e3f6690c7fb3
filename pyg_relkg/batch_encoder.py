"""Runs the encoder for a training step, on edges that do not give the step's answers away."""

import torch
from torch import Tensor

from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn import LinkPredictor
from pyg_relkg.ops.basic import expand_ranges, narrow, pointers
from pyg_relkg.triples import Triples


class BatchEncoder:
    """The arguments are those of :class:`~pyg_relkg.objectives.LinkObjective`."""

    def __init__(
        self,
        model: LinkPredictor,
        triples: Triples,
        group: Tensor,
        supervision: Tensor | None,
        num_neighbors: int,
    ) -> None:
        self.model, self.hides_batch = model, supervision is None
        self.triples = triples if supervision is None else triples[~supervision]
        if self.hides_batch:
            self._members = narrow(group.argsort(), len(group))
            self._first_member = pointers(group, int(group.max()) + 1)
        self.sampler = None
        if num_neighbors:
            self.hops = [num_neighbors] * len(model.sampled_encoder().convs)
            head = model.head
            self.sampler = NeighborSampler(self.triples, head.num_nodes, head.num_relations)

    def __call__(self, ids: Tensor, groups: Tensor) -> Tensor:
        """The scored vectors of distinct ``ids``, without the edges and reverses of ``groups``."""
        model, hidden = self.model, groups[:0]
        if self.hides_batch:
            start, stop = (
                self._first_member[groups := groups.unique()],
                self._first_member[groups + 1],
            )
            hidden = self._members[expand_ranges(start, stop - start)[1]].long()
        if self.sampler is not None:
            around = self.sampler(ids, self.hops, self.triples[hidden])
            return model.head.entities(z=model.encode_sampled(around))
        seen = self.triples.rel.new_ones(len(self.triples), dtype=torch.bool)
        return model.head.entities(
            ids, model.encode(self.triples[seen.index_fill_(0, hidden, False)])
        )
