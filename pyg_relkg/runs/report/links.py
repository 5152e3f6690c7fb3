"""What the report of a link run shows."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pyg_relkg.answers.discovery import surveyed_links
from pyg_relkg.answers.predictor import Predictor
from pyg_relkg.answers.reasons import Chain, chains
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.runs.base import Run
from pyg_relkg.runs.report import page

ROWS, MIN_PER_RELATION, MAX_PER_RELATION, MAX_RELATIONS = 100, 3, 10, 300
EXPLAINED, EXPLAINED_RELATIONS, DRAWN = 40, 50, 4
"""A reason takes many times as long as an answer, so only the first rows all get one.

Later rows get one if they are the first of a relation, until that many relations have one.
"""


def write(path: Path, run: Run, predictor: Predictor, targets: list[int], most: int) -> None:
    graph = run.graph
    rows = [
        {"relation": name, **entry["triples"], **entry.get("test", entry.get("val", {}))}
        for name, entry in run.metrics.get("relations", {}).items()
    ]
    split = "test" if "test" in run.metrics else "validation"
    tables = {f"Triples and {split} metrics by relation": pd.DataFrame(rows)}
    ids = page.map_sample(graph.num_nodes)
    with torch.no_grad():
        vectors = predictor.model.binding.entity_vectors(ids.to(run.device))
    mapped = None
    if vectors is not None:
        mapped = vectors.cpu().nan_to_num(), page.entity_groups(graph, ids)
    links = _new_links(predictor, targets, most)
    bins = predictor.calibration.bins if predictor.calibration else []
    page.write(path, run, run.settings.model, tables, mapped, bins=bins, **links)


def _new_links(predictor: Predictor, targets: list[int], most: int) -> dict[str, Any]:
    """The table of new links, with the target relations first, and drawings of its best rows."""
    graph = predictor.graph
    by_size = graph.train.rel.bincount().argsort(descending=True, stable=True).tolist()
    relations = list(dict.fromkeys([*targets, *by_size]))[:MAX_RELATIONS]
    count = min(MAX_PER_RELATION, max(MIN_PER_RELATION, ROWS // len(relations)))
    wanted = {rel: MAX_PER_RELATION if rel in targets else count for rel in relations}
    triples, _, _, probability = surveyed_links(predictor, wanted, most)

    is_other = ~triples.has_relation(targets)
    order = (2 * is_other - probability.nan_to_num()).argsort(stable=True).tolist()
    names, links, drawings = graph.labels or graph.names, [], list[dict[str, Any]]()
    explained = set[int]()
    for place, i in enumerate(order):
        link, is_drawn, found = triples[i : i + 1], len(drawings) < DRAWN, None
        head, rel, tail = link.stack()[:, 0].tolist()
        opens_relation = rel not in explained and len(explained) < EXPLAINED_RELATIONS
        if place < EXPLAINED or opens_relation:
            found = chains(predictor, link, 3 if is_drawn else 1)
            explained.add(rel)
        row = {"head": names[head], "relation": graph.relations[rel], "tail": names[tail]}
        row |= {"probability": float(probability[i])}
        if found is not None:
            row["reason"] = found[0].text(graph) if found else "No single path"
        links.append(row)
        if found and is_drawn:
            drawings.append({"link": row, "paths": [_drawn(graph, chain) for chain in found]})
    is_unused = not predictor.model.binding.uses_paths
    return {"links": pd.DataFrame(links), "drawings": drawings, "paths_are_unused": is_unused}


def _drawn(graph: KnowledgeGraph, chain: Chain) -> dict[str, Any]:
    names = graph.labels or graph.names
    return {
        "weight": chain.weight,
        "nodes": [names[i] for i in (chain.start, *(step.end for step in chain.steps))],
        "edges": [(graph.relations[step.rel], step.is_forward) for step in chain.steps],
    }
