"""Several node types. A drug has no features, and the class of the genes that it targets."""

import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from pyg_relkg.nn import HeteroRGCNConv

torch.manual_seed(0)
data = HeteroData()
data["drug"].num_nodes, data["drug"].y = 300, torch.randint(3, (300,))
data["gene"].x = F.one_hot(torch.arange(60) % 3, 8) + 0.3 * torch.randn(60, 8)
data["tissue"].x = torch.randn(10, 4)
drug = torch.arange(300).repeat(3)
gene = data["drug"].y[drug] + 3 * torch.randint(20, (900,))
data["drug", "targets", "gene"].edge_index = torch.stack([drug, gene])
data["gene", "in", "tissue"].edge_index = torch.stack([torch.arange(60), torch.randint(10, (60,))])
data = ToUndirected()(data)

first = HeteroRGCNConv({"gene": 8, "tissue": 4}, 16, data.metadata(), 2, num_nodes={"drug": 300})
second = HeteroRGCNConv(16, 3, data.metadata(), num_bases=2)
optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.02, weight_decay=0.01)


def model():
    hidden = first(data.x_dict, data.edge_index_dict)
    return second({key: x.relu() for key, x in hidden.items()}, data.edge_index_dict)["drug"]


for _ in range(100):
    optimizer.zero_grad()
    F.cross_entropy(model()[:200], data["drug"].y[:200]).backward()
    optimizer.step()
print(f"Test accuracy: {(model().argmax(1) == data['drug'].y)[200:].float().mean():.3f}")
