"""PyG's way to train a KGEModel on FB15k-237, with our data set and head.

In PyG's `FB15k_237`, `edge_index` holds the triples of the split. In ours it holds the training
triples in every split, so the triples to rank are those of `edge_label_index`.
"""

import torch

from pyg_relkg import to_relational
from pyg_relkg.datasets import FB15k237
from pyg_relkg.nn import TransE  # In place of: from torch_geometric.nn import TransE


def triples_of(data):
    """The split's own triples, as head, relation and tail."""
    return data.edge_label_index[0], data.edge_label_type, data.edge_label_index[1]


def train_and_test(dataset=FB15k237, epochs=10):
    """Returns PyG's metrics, which are unfiltered and for tails only."""
    train, test = (to_relational(dataset(split=split)[0]) for split in ("train", "test"))
    model = TransE(train.num_nodes, train.num_relations, hidden_channels=50)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = model.loader(*triples_of(train), batch_size=1000, shuffle=True)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            model.loss(*batch).backward()
            optimizer.step()
    return model.test(*triples_of(test), batch_size=1000, k=10, log=False)


if __name__ == "__main__":
    mean_rank, mrr, hits = train_and_test()
    print(f"Mean rank {mean_rank:.1f}, MRR {mrr:.3f}, Hits@10 {hits:.3f}")
