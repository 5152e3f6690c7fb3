"""The paths behind a link, as the data's own facts."""

from typing import NamedTuple

import pandas as pd
import torch

from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.nn import Binding
from pyg_relkg.triples import Triples


class Step(NamedTuple):
    """A fact on a path, and whether the path crosses it from head to tail."""

    head: int
    rel: int
    tail: int
    is_forward: bool

    @property
    def end(self) -> int:
        return self.tail if self.is_forward else self.head


class Chain(NamedTuple):
    start: int
    steps: list[Step]
    weight: float

    def text(self, graph: KnowledgeGraph) -> str:
        """Such as ``aspirin -targets-> PTGS2 <-involves- migraine``, by label if possible."""
        names = graph.labels or graph.names
        words = [names[self.start]]
        for step in self.steps:
            relation = graph.relations[step.rel]
            words += [f"-{relation}->" if step.is_forward else f"<-{relation}-", names[step.end]]
        return " ".join(words)


def chains(scorer: Binding, graph: KnowledgeGraph, link: Triples, k: int) -> list[Chain] | None:
    """Returns up to ``k`` paths for one triple, or ``None`` if the model follows no paths."""
    if (reasons := scorer.reasons(link, k)) is None:
        return None
    return [
        Chain(int(link.head), [_step(graph, *edge) for edge in path.stack().T.tolist()], weight)
        for path, weight in reasons
    ]


def _step(graph: KnowledgeGraph, source: int, rel: int, target: int) -> Step:
    is_forward, rel, train = rel < graph.num_relations, rel % graph.num_relations, graph.train
    if rel in graph.symmetric:  # The model sees both directions, and the data may have only one.
        is_forward = bool(
            torch.any((train.head == source) & (train.rel == rel) & (train.tail == target))
        )
    return Step(source, rel, target, True) if is_forward else Step(target, rel, source, False)


def caveat(model: str, found: list[Chain] | None, is_unused: bool) -> str:
    """What to say if the score rests on no path. ``is_unused``: the path model has no weight."""
    if found is None:
        return (
            f"This run's score uses no paths: {model} answers from the entities' vectors. For "
            "reasons, train --model paths or a mixture such as paths+complex"
        )
    if not found:
        return (
            "No single path counts for much here. The score rests on what kind of entities these "
            "are, on their vectors, or on many weak paths"
        )
    if is_unused:
        return (
            "This run's score uses no paths, since its embedding did best alone. These are the "
            "reasons that its path model gives"
        )
    return ""


def chain_table(graph: KnowledgeGraph, found: list[Chain]) -> pd.DataFrame:
    names, relations = graph.names, graph.relations
    facts = [[[names[s.head], relations[s.rel], names[s.tail]] for s in c.steps] for c in found]
    return pd.DataFrame(
        {
            "weight": pd.Series([chain.weight for chain in found], dtype=float),
            "path": pd.Series([chain.text(graph) for chain in found], dtype=object),
            "facts": pd.Series(facts, dtype=object),
        }
    )
