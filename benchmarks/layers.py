"""Forward and backward beside PyG's two layers, each in a process of its own.

python benchmarks/layers.py [--device cuda] [CASE ...]
"""

import argparse
import tempfile
from pathlib import Path

import torch
import torch_geometric
from common import data_folder, in_process, measure, save
from torch_geometric.datasets import Entities

from pyg_relkg import to_relational
from pyg_relkg.datasets import WN18RR, FB15k237
from pyg_relkg.nn import RGCNConv
from pyg_relkg.ops.matmul.products import multiply

LAYERS = {
    "ours": RGCNConv,
    "RGCNConv": torch_geometric.nn.RGCNConv,
    "FastRGCNConv": torch_geometric.nn.FastRGCNConv,
}
# The graph, the widths (None is featureless) and the layers' options.
CASES = {
    "FB15k-237, d=100, full": ("fb", [100, 100], {}),
    "FB15k-237, d=100, 20 blocks": ("fb", [100, 100], {"num_blocks": 20}),
    "FB15k-237, d=100, 30 bases": ("fb", [100, 100], {"num_bases": 30}),
    "FB15k-237, d=100, full, new edges each call": ("fb-new", [100, 100], {}),
    "FB15k-237, d=100, 30 bases, new edges each call": ("fb-new", [100, 100], {"num_bases": 30}),
    "FB15k-237, d=500, 5 blocks": ("fb", [500, 500], {"num_blocks": 5}),
    "FB15k-237, d=500, 100 blocks": ("fb", [500, 500], {"num_blocks": 100}),
    "WN18RR, d=200, full": ("wn", [200, 200], {}),
    "AIFB, featureless, two layers": ("aifb", [None, 16, 4], {}),
    "MUTAG, featureless, two layers, 30 bases": ("mutag", [None, 16, 2], {"num_bases": 30}),
    "32 molecules, d=16, new each call": ("molecules", [16, 16], {}),
    "32 molecules, d=64, new each call": ("molecules", [64, 64], {}),
}
SCALING = {"50 relations": (50, False), "5,000 relations": (5000, False), "one hub": (50, True)}


def molecules():
    """32 chains of 25 atoms with a few rings, and 4 kinds of bond."""
    atom = torch.arange(800)
    first = torch.cat([atom[atom % 25 < 24], atom[(atom % 25 < 20) & (torch.rand(800) < 0.15)]])
    bonds = torch.stack([first, first + torch.where(torch.arange(len(first)) < 768, 1, 5)])
    return torch.cat([bonds, bonds.flip(0)], dim=1), torch.randint(4, first.shape).repeat(2)


def graphs(name):
    """The numbers of nodes and relations, and the edges that the calls take in turn."""
    torch.manual_seed(0)
    if name == "molecules":
        return 800, 4, [molecules() for _ in range(50)]
    if name in ("aifb", "mutag"):
        dataset = Entities(str(data_folder("")), name)
        data, relations = dataset[0], dataset.num_relations
    else:
        data = to_relational((WN18RR if name == "wn" else FB15k237)()[0], add_reverse=True)
        relations = data.num_relations
    orders = [torch.arange(data.num_edges)]
    if name == "fb-new":
        orders = [(torch.rand(data.num_edges) < 0.95).nonzero().view(-1) for _ in range(4)]
    return data.num_nodes, relations, [(data.edge_index[:, o], data.edge_type[o]) for o in orders]


def run(layer, file, widths, options, device):
    torch_geometric.backend.use_segment_matmul = False  # That path takes the wrong mean.
    nodes, relations, edges = torch.load(file, map_location=device)
    torch.manual_seed(0)
    pairs = zip([widths[0] or nodes, *widths[1:]], widths[1:], strict=False)
    convs = torch.nn.ModuleList(LAYERS[layer](*p, relations, **options) for p in pairs).to(device)
    x = widths[0] and torch.randn(nodes, widths[0], device=device, requires_grad=True)
    grad, inputs = torch.randn(nodes, widths[-1], device=device), list(convs.parameters())

    def call(i):
        out = x
        for depth, conv in enumerate(convs):
            out = conv(out.relu() if depth else out, *edges[i % len(edges)])
        return out.detach(), *torch.autograd.grad(out, inputs if x is None else [x, *inputs], grad)

    values = []

    def timed(i):
        results = call(i)
        if i == 0:  # A sample of the output and of every gradient.
            values.extend(t.flatten()[:: 1 + t.numel() // 50_000].cpu().clone() for t in results)

    result = measure(timed, device=device)
    if layer == "ours" and x is not None and convs[0]._plan is not None:
        result["products"] = bare_products(convs[0], x.detach(), device)
    return result, [value.numpy() for value in values]


def bare_products(conv, x, device):
    """As many multiplications as the layer's, in a few large products into ready buffers."""
    blocks = conv.num_blocks or 1
    rows = torch.randn(blocks, conv._plan.num_rows, x.size(1) // blocks, device=device)
    jobs = []
    for a in rows, x.unsqueeze(0):
        weight = torch.randn(len(a), a.size(2), a.size(2), device=device)
        out = torch.randn_like(a)
        jobs += [(a, weight, out), (a, weight.mT, out), (a.mT, out, torch.empty_like(weight))]
    if conv.num_bases:
        a, b = conv.comp.detach()[None], conv.weight.detach().flatten(1)[None]
        out = a @ b
        jobs += [(a, b, out), (out, b.mT, a.clone()), (a.mT, out, b.clone())]
    return measure(lambda _: [multiply(*job) for job in jobs], 1, 3, device)["seconds"]


def compare(file, name, widths, options, device):
    torch.save(graphs(name), file)
    row = {}
    for layer in LAYERS:
        row[layer], values = in_process(run, layer, file, widths, options, device) or (None, [])
        if layer == "ours":
            ours = values
        elif values:
            errors = (abs(a - b).max() / abs(b).max() for a, b in zip(ours, values, strict=True))
            row[layer]["difference"] = float(max(errors))
    return row


def scaling(file, relations, hub, device):
    """Ten times the edges and nodes, with new edges on each call."""
    row = {}
    for count in 200_000, 2_000_000:
        nodes = count // 20
        edges = [
            (torch.randint(nodes, (2, count)), torch.randint(relations, (count,))) for _ in "ab"
        ]
        for edge_index, _ in edges if hub else []:
            edge_index[1, ::2] = 0
        torch.save((nodes, relations, edges), file)
        row[str(count)] = in_process(run, "ours", file, [32, 32], {}, device)[0]
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[""], help="run the cases that hold this text")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    suffix = "" if args.device == "cpu" else "-gpu"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "graph.pt")
        for name, cases, function in ("layers", CASES, compare), ("scaling", SCALING, scaling):
            for case, details in cases.items():
                if any(text in case for text in args.cases):
                    save(name + suffix, case, function(file, *details, args.device))
