"""A resumed run goes on with its own graph, however the data would be split today."""

from dataclasses import replace

import numpy as np
import torch

from pyg_relkg._utils.text import warn
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.data.hashing import NameHashes
from pyg_relkg.runs.job import Job
from pyg_relkg.triples import Triples


def saved_graph(job: Job, data: KnowledgeGraph) -> KnowledgeGraph | None:
    """The graph of the run to resume, on every rank, or ``None`` if there is none.

    Raises if ``data`` has other facts or features.
    """
    saved = job.world.broadcast(lambda: _read_saved(job, data))
    if saved is not None and saved.benchmark:
        return replace(saved, negatives=data.negatives)
    return saved


def _read_saved(job: Job, data: KnowledgeGraph) -> KnowledgeGraph | None:
    if job.saved is None or job.folder is None:
        return None
    try:
        saved, _ = job.folder.graph()
    except ValueError:  # Stopped before its graph was whole. The job compares checksums later.
        return None

    symmetric = [saved.relations[rel] for rel in saved.symmetric]
    old, new = _ByName(saved, symmetric), _ByName(data, symmetric)
    same_facts = np.array_equal(old.facts(saved.facts), new.facts(data.facts))
    if not (same_facts and _same_tensors(old.features(), new.features())):
        raise ValueError(f"Cannot resume {job.out}: it was started on other data")
    given = [name for name in ("val", "test") if len(data.split(name)) and saved.is_split]
    if any(not np.array_equal(old.facts(saved.split(s)), new.facts(data.split(s))) for s in given):
        warn(f"{job.out} keeps its own splits, which differ from the data's")
    return replace(saved, negatives={})  # Gigabytes, which every rank has in its data.


class _ByName:
    """A graph's contents in a form that does not depend on its ids."""

    def __init__(self, graph: KnowledgeGraph, symmetric: list[str]) -> None:
        self.graph, self.hashes = graph, NameHashes(graph.entities, graph.relations)
        self.is_symmetric = np.array([name in symmetric for name in graph.relations])

    def facts(self, triples: Triples) -> np.ndarray:
        """A sorted hash for each distinct fact."""
        either_way, one_way = self.hashes.undirected(triples), self.hashes.directed(triples)
        ordered = np.sort(np.where(self.is_symmetric[triples.rel.numpy()], either_way, one_way))
        return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))

    def features(self) -> dict[str, torch.Tensor]:
        """Each node type's features, in the order of its names' hashes."""
        ordered = {}
        for node_type, x in self.graph.features.items():
            start = self.graph.starts[node_type]
            ordered[node_type] = x[self.hashes.entities[start : start + len(x)].argsort()]
        return ordered


def _same_tensors(one: dict[str, torch.Tensor], other: dict[str, torch.Tensor]) -> bool:
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)
