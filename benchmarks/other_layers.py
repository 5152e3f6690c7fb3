"""`RGATConv` beside PyG's, and `CompGCNConv` beside PyKEEN's layer, forward and backward."""

import torch
import torch_geometric
from common import in_process, measure, save

from pyg_relkg import to_relational
from pyg_relkg.datasets import FB15k237
from pyg_relkg.nn import CompGCNConv, RGATConv

WIDTH = 100
PYKEEN_NAMES = {"mult": "multiplication", "sub": "subtraction", "corr": "circularcorrelation"}


def graph(share=1.0):
    torch.manual_seed(0)
    data = to_relational(FB15k237()[0], add_reverse=True)
    kept = torch.rand(data.num_edges) < share
    x = torch.randn(data.num_nodes, WIDTH, requires_grad=True)
    return x, data.edge_index[:, kept], data.edge_type[kept], data.num_relations


def both_ways(forward, inputs):
    def call(_):
        total = sum(out.square().sum() for out in forward())
        torch.autograd.grad(total, inputs, allow_unused=True)

    return measure(call)


def rgat(is_ours, share):
    x, edge_index, edge_type, relations = graph(share)
    conv = (RGATConv if is_ours else torch_geometric.nn.RGATConv)(WIDTH, WIDTH, relations)
    timing = both_ways(lambda: [conv(x, edge_index, edge_type)], [x, *conv.parameters()])
    return timing | {"edges": len(edge_type)}


def compgcn(is_ours, composition):
    x, edge_index, edge_type, relations = graph()
    rel = torch.randn(relations, WIDTH, requires_grad=True)
    if is_ours:  # PyKEEN's layer ends with a batch normalisation, so ours gets one too.
        conv, norm = CompGCNConv(WIDTH, WIDTH, relations, composition), torch.nn.BatchNorm1d(WIDTH)

        def forward():
            nodes, new_rel = conv(x, edge_index, edge_type, rel)
            return norm(nodes), new_rel
    else:
        from pykeen.nn.representation import CompGCNLayer

        conv = CompGCNLayer(WIDTH, composition=PYKEEN_NAMES[composition])
        is_forward = edge_type < relations // 2  # It adds the reverses itself.

        def forward():
            return conv(x, rel, edge_index[:, is_forward], edge_type[is_forward])

    return both_ways(forward, [x, rel, *conv.parameters()]) | {"edges": len(edge_type)}


if __name__ == "__main__":
    save("other_layers", "`RGATConv`, whole graph", {"ours": in_process(rgat, True, 1.0)})
    for share in 0.2, 0.15, 0.1, 0.05:  # The largest part that PyG's layer has memory for.
        if (peer := in_process(rgat, False, share)) is not None:
            save(
                "other_layers", "`RGATConv`", {"ours": in_process(rgat, True, share), "peer": peer}
            )
            break
    for name in PYKEEN_NAMES:
        row = {"ours": in_process(compgcn, True, name), "peer": in_process(compgcn, False, name)}
        save("other_layers", f"`CompGCNConv`, {name}", row)
