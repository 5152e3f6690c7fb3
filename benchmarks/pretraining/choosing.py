"""Judges weights by facts held out of the training files of graphs that they never saw.

python benchmarks/pretraining/choosing.py WEIGHTS...
"""

import os
import sys
import warnings
from pathlib import Path

import torch
from episodes import degrees
from safetensors.torch import load_file

from pyg_relkg.evaluation import metrics, rank_triples
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn import PathNet
from pyg_relkg.opening import open_graph
from pyg_relkg.recipes.path_defaults import SHAPES, choose_depth, survey_graph
from pyg_relkg.triples import Triples

GRAIL = "nell_v1", "nell_v2", "nell_v4", "fb237_v1", "fb237_v3", "WN18RR_v1", "WN18RR_v3"
UNSEEN = "NL-25", "NL-50", "WK-50", "FB-50", "mt1-taxonomy-v1", "mt4-health-v2"
FOLDERS = *(f"grail/{n}_ind" for n in GRAIL), *(f"unseen/{n}" for n in UNSEEN), "umls", "codex-s"
FOLDS, TRIPLES = 10, 1000


def training_facts(name):
    path = Path(os.environ.get("RELKG_DATA", "data"), name, "train.txt")
    with warnings.catch_warnings(action="ignore"):
        return open_graph(path if path.exists() else name).train


def splits(facts):
    """Holds out a tenth at a time, until there are enough triples whose ends keep an edge."""
    fold = torch.randint(FOLDS, (len(facts),), generator=torch.Generator().manual_seed(0))
    nodes, relations, left = int(facts.edge_index.max()) + 1, int(facts.rel.max()) + 1, TRIPLES
    for each in range(FOLDS):
        seen, asked = facts[fold != each], facts[fold == each]
        asked = asked[(degrees(seen, nodes)[asked.edge_index] > 0).all(0)]
        asked = asked[torch.randperm(len(asked), generator=torch.Generator().manual_seed(0))[:left]]
        yield MessageGraph(seen, nodes, relations), asked
        if (left := left - len(asked)) == 0:
            return


@torch.no_grad()
def mrr(weights, facts):
    total = count = 0
    for graph, asked in splits(facts):
        num_states, budget = SHAPES[choose_depth(survey_graph(graph, Triples.cat([])))]
        model = PathNet(1, 32, num_states, budget, counts=True, tables=False)
        model.load_state_dict({name: weights[name] for name in model.state_dict()})
        sizes = graph.num_nodes, graph.num_relations
        found = metrics(rank_triples(model.eval().bind(graph), asked, *sizes, known=facts))
        total, count = total + found["mrr"] * len(asked), count + len(asked)
    return total / count


def report(weights):
    each = {Path(name).name: mrr(weights, training_facts(name)) for name in FOLDERS}
    listed = " ".join(f"{name.removesuffix('_ind')} {value:.3f}" for name, value in each.items())
    return f"mean {sum(each.values()) / len(each):.4f}: {listed}"


if __name__ == "__main__":
    for file in sys.argv[1:]:
        print(file, report(load_file(file)), flush=True)
