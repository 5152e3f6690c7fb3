"""R-GCN and DistMult in a training loop of your own."""

import torch

from pyg_relkg import to_relational
from pyg_relkg.datasets import Family
from pyg_relkg.evaluation import metrics, rank_triples
from pyg_relkg.losses import softmax_loss
from pyg_relkg.nn import RGCN, DistMult
from pyg_relkg.triples import Triples

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
splits = [to_relational(Family(split=s)[0]).to(device) for s in ("train", "val", "test")]
train, val, test = (Triples.from_edges(s.edge_label_index, s.edge_label_type) for s in splits)
num_nodes, num_relations = splits[0].num_nodes, splits[0].num_relations

head = DistMult(num_nodes, num_relations, 64, learn_reverse=True).to(device)
encoder = RGCN(64, 64, 1, 2 * num_relations, dropout=0.2, residual=True).to(device)
optimizer = torch.optim.Adam([*head.parameters(), *encoder.parameters()], lr=0.01)


def encode(messages):
    edges = messages.with_reverse(num_relations)
    return encoder(head.embed(), edges.edge_index, edges.rel)


for _ in range(150):
    hidden = torch.rand(len(train), device=device) < 0.2  # Predicted, and so not passed along.
    queries = train[hidden].with_reverse(num_relations)
    scores = head.score(queries.head, queries.rel, z=encode(train[~hidden]))
    is_answer = queries.tail.unsqueeze(1) == torch.arange(num_nodes, device=device)
    optimizer.zero_grad()
    softmax_loss(scores[is_answer], scores, mask=~is_answer).backward()
    optimizer.step()

encoder.eval()
known = Triples.cat([train, val, test])
ranks = rank_triples(head.scorer(encode(train)), test, num_nodes, num_relations, known)
print(f"Filtered test MRR: {metrics(ranks)['mrr']:.3f}")
