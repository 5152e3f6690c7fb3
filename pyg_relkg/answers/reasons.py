"""The paths behind a link, as the data's own facts."""

from typing import NamedTuple

import pandas as pd
import torch

from pyg_relkg.answers.predictor import Answer, Predictor, check_count
from pyg_relkg.answers.queries import Names, parse
from pyg_relkg.data import KnowledgeGraph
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


def explain(predictor: Predictor, query: Names, k: int) -> Answer:
    """``query`` is one whole triple."""
    check_count(k)
    if not all(name for (name,) in query[:3]):
        raise ValueError("Expected a head, a relation and a tail to explain")
    link, model = parse(predictor, query)[0], predictor.model
    found = chains(predictor, link, k)
    note = _caveat(found, model.binding.uses_paths or bool(model.status(link).by_paths))
    return Answer(_table(predictor.graph, found or []), [note] if note else [])


def chains(predictor: Predictor, link: Triples, k: int) -> list[Chain] | None:
    """Returns up to ``k`` paths for one triple, or ``None`` if the model follows no paths."""
    model, graph = predictor.model, predictor.graph
    if (paths := model.paths) is None:
        return None
    if len(twins := model.twins_of(link)) > 0:
        paths = paths.without(twins.to(model.device))
    return [
        Chain(int(link.head), [_step(graph, *edge) for edge in path.stack().T.tolist()], weight)
        for path, weight in paths.reasons(link.to(model.device), k) or []
    ]


def _step(graph: KnowledgeGraph, source: int, rel: int, target: int) -> Step:
    is_forward, rel, train = rel < graph.num_relations, rel % graph.num_relations, graph.train
    if rel in graph.symmetric:  # The model sees both directions, and the data may have only one.
        is_forward = bool(
            torch.any((train.head == source) & (train.rel == rel) & (train.tail == target))
        )
    return Step(source, rel, target, True) if is_forward else Step(target, rel, source, False)


def _caveat(found: list[Chain] | None, uses_paths: bool) -> str:
    """What to say if the score rests on no path."""
    if found is None:
        return (
            "This run's score uses no paths: it answers from the entities' vectors alone. Reasons "
            "need a trained path model, as in --model paths or paths+complex"
        )
    if not found:
        return (
            "No single path counts for much here. The score rests on what kind of entities these "
            "are, on their vectors, or on many weak paths"
        )
    if not uses_paths:
        return (
            "This run's score uses no paths, since its embedding did best alone. These are the "
            "reasons that its path model gives"
        )
    return ""


def _table(graph: KnowledgeGraph, found: list[Chain]) -> pd.DataFrame:
    names, relations = graph.names, graph.relations
    facts = [[[names[s.head], relations[s.rel], names[s.tail]] for s in c.steps] for c in found]
    rows = [(chain.weight, chain.text(graph), own) for chain, own in zip(found, facts, strict=True)]
    table = pd.DataFrame(rows, columns=["weight", "path", "facts"], dtype=object)
    return table.astype({"weight": float})
