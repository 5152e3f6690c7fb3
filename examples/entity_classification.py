"""Entity classification on AIFB or MUTAG, with the recipe of the R-GCN paper.

python examples/entity_classification.py aifb     # PyG's Entities needs rdflib
"""

import os
import sys

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Entities
from torch_geometric.utils import k_hop_subgraph

from pyg_relkg.nn import RGCNConv  # In place of: from torch_geometric.nn import RGCNConv


def accuracy(name, seed=0, layer=RGCNConv):
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = Entities(os.environ.get("RELKG_DATA", "data"), name)
    data = dataset[0].to(device)

    # Two layers see two hops, so the rest of the graph can go.
    labelled = torch.cat([data.train_idx, data.test_idx])
    nodes, edge_index, labelled, kept = k_hop_subgraph(labelled, 2, data.edge_index, True)
    train, test = labelled.split([len(data.train_idx), len(data.test_idx)])
    edge_type = data.edge_type[kept]

    bases, decay = (30, 5e-4) if name == "mutag" else (None, 0)
    first = layer(len(nodes), 16, dataset.num_relations, bases).to(device)
    second = layer(16, dataset.num_classes, dataset.num_relations, bases).to(device)
    groups = [
        {"params": first.parameters(), "weight_decay": decay},
        {"params": second.parameters()},
    ]
    optimizer = torch.optim.Adam(groups, lr=0.01, fused=True)

    def model():
        return second(first(None, edge_index, edge_type).relu(), edge_index, edge_type)

    for _ in range(50):
        optimizer.zero_grad()
        F.cross_entropy(model()[train], data.train_y).backward()
        optimizer.step()
    return (model()[test].argmax(1) == data.test_y).float().mean().item()


if __name__ == "__main__":
    print(f"Test accuracy: {accuracy(sys.argv[1].lower() if sys.argv[1:] else 'aifb'):.3f}")
