"""Which edges made a prediction? A node is in class 1 if relation 0 reaches it."""

import torch
import torch.nn.functional as F
from torch_geometric.explain import Explainer, GNNExplainer

from pyg_relkg.nn import RGCN

torch.manual_seed(0)
x, edge_index, edge_type = (
    torch.ones(200, 1),
    torch.randint(200, (2, 800)),
    torch.randint(5, (800,)),
)
y = torch.zeros(200, dtype=torch.long).index_fill(0, edge_index[1, edge_type == 0], 1)

model = RGCN(1, 16, num_layers=1, num_relations=5, out_channels=2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
for _ in range(100):
    optimizer.zero_grad()
    F.cross_entropy(model(x, edge_index, edge_type), y).backward()
    optimizer.step()

task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
explainer = Explainer(model, GNNExplainer(epochs=200), "model", task, edge_mask_type="object")
node = int(edge_index[1, edge_type == 0][0])
mask = explainer(x, edge_index, edge_type=edge_type, index=node).edge_mask
for edge in mask.argsort(descending=True)[: int((mask > 0).sum())]:
    print(f"relation {edge_type[edge]} from node {edge_index[0, edge]}: {mask[edge]:.2f}")
