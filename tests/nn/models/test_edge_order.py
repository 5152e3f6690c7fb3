import pytest
import torch

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.triples import Triples


@pytest.mark.parametrize("more", [[0, 0], [1, 0], [40, 3], [5, 100, 7]])
def test_old_edges_keep_their_order_when_the_graph_grows(more):
    def graph(facts, counts, relations, first=()):
        kinds = torch.repeat_interleave(torch.tensor(counts))
        return PathGraph(MessageGraph(facts, sum(counts), relations, kinds, {}, first))

    facts = Triples(*(torch.randint(size, (900,)) for size in (30, 2, 30)))
    counts = [old + new for old, new in zip([10, 20, 0], more, strict=False)]
    node = torch.cat([torch.arange(10), counts[0] + torch.arange(20)])
    new = Triples(*(torch.randint(size, (300,)) for size in (sum(counts), 3, sum(counts))))
    whole = Triples.cat([facts.renumbered(node), new])
    before = graph(facts, [10, 20], 2).edges(slice(None)).renumbered(node)
    before = Triples(before.head, before.rel + (before.rel >= 2), before.tail)

    after = graph(whole, counts, 3, [2, 10, 20]).edges(slice(None))
    assert torch.equal(after[after.isin(before, sum(counts))].stack(), before.stack())
    expected = whole.with_reverse(3).unique(sum(counts))
    assert torch.equal(after.unique(sum(counts)).stack(), expected.stack())
