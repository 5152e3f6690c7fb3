"""How a run's graph differs from the one that was split, and from the one that was trained on."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pyg_relkg.data.change import Changed
from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.twins import components
from pyg_relkg.triples import Triples


def _no_triples() -> Triples:
    return Triples.cat([])


@dataclass(frozen=True, eq=False)
class Lag:
    """All of it is empty after ``train``."""

    late: Triples = field(default_factory=_no_triples)
    """The training facts that came after the split, so that none like them was held out."""
    added: Triples = field(default_factory=_no_triples)
    """The training facts that the weights have not learned."""
    removed: Triples = field(default_factory=_no_triples)
    """What the weights have learned, though it is no training fact now."""
    withheld: Triples = field(default_factory=_no_triples)
    """The held-out facts that the user gave later, and that no answer may rest on."""
    untrained: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    """The entities that came after training."""
    new_relations: int = 0
    """How many relations did. They are the graph's last."""

    def after(self, old: KnowledgeGraph, changed: Changed) -> "Lag":
        """Returns the lag of the same weights, once the graph ``old`` has changed."""
        graph, node, size = changed.graph, changed.node, changed.graph.num_nodes
        known, was_learned = old.facts.renumbered(node), ~old.train.isin(self.added, old.num_nodes)
        learned = Triples.cat([old.train[was_learned], self.removed]).renumbered(node)
        is_late = graph.train.isin(self.late.renumbered(node), size)
        if not changed.is_split_alike:
            is_late |= ~graph.train.isin(known, size)
        held_out = Triples.cat([graph.val, graph.test])
        is_withheld = held_out.isin(self.withheld.renumbered(node), size)
        if changed.holds_out or len(self.withheld) > 0:  # Or else they are twins of drawn ones.
            is_withheld |= ~held_out.isin(known, size)
        trained = node.index_fill(0, self.untrained, -1)
        is_untrained = torch.ones(size, dtype=torch.bool).index_fill_(
            0, trained[trained >= 0], False
        )
        return Lag(
            late=graph.train[is_late],
            added=graph.train[~graph.train.isin(learned, size)],
            removed=learned[~learned.isin(graph.train, size)],
            withheld=held_out[is_withheld],
            untrained=is_untrained.nonzero().view(-1),
            new_relations=self.new_relations + graph.num_relations - old.num_relations,
        )

    def caught_up(self) -> "Lag":
        """Returns the lag once the weights are trained on the graph."""
        return Lag(late=self.late, withheld=self.withheld)

    def with_added(self, facts: Triples) -> "Lag":
        return replace(self, added=Triples.cat([self.added, facts]))

    def untrained_mask(self, num_nodes: int) -> Tensor | None:
        """Marks the entities that came after training, if there are any."""
        if len(self.untrained) == 0:
            return None
        return torch.zeros(num_nodes, dtype=torch.bool).index_fill_(0, self.untrained, True)

    def untrained_relations(self, graph: KnowledgeGraph) -> Tensor | None:
        """Marks the relations that came after training and their reverses, if there are any."""
        is_new = torch.arange(graph.num_relations) >= graph.num_relations - self.new_relations
        return is_new.repeat(2) if self.new_relations else None

    def touched(self, graph: KnowledgeGraph) -> Tensor:
        """Marks the entities that have gained or lost a fact since training."""
        return degrees(Triples.cat([self.added, self.removed]), graph) > 0

    def tainted(self, graph: KnowledgeGraph) -> Tensor:
        """Marks the entities that are connected with a removed fact.

        A learned fact spreads through the vectors of them all, and no further training undoes that.
        """
        if len(self.removed) == 0:
            return torch.zeros(graph.num_nodes, dtype=torch.bool)
        component = components(graph.train.edge_index.numpy(), graph.num_nodes)
        return torch.isin(component, component[self.removed.edge_index])

    def fresh(self, graph: KnowledgeGraph) -> Tensor:
        """Marks the entities whose vectors an update starts afresh."""
        return self.tainted(graph).index_fill_(0, self.untrained, True)

    def late_entities(self, graph: KnowledgeGraph) -> Tensor:
        """Marks the entities that have late facts and no others."""
        degree = degrees(self.late, graph)
        return (degree > 0) & (degree == degrees(graph.train, graph))

    def newcomers(self, graph: KnowledgeGraph, share: float = 1.0) -> Tensor:
        """Marks the entities that may lack far more of their facts than the others do.

        A late one is among them until it is trained with this ``share`` of its type's usual facts.
        """
        is_new = torch.zeros(graph.num_nodes, dtype=torch.bool)
        if len(self.late) > 0:
            is_new, degree = self.late_entities(graph), degrees(graph.train, graph)
            for own, its_degree in zip(
                *(x.split(graph.counts) for x in (is_new, degree)), strict=True
            ):
                if not own.all():
                    own &= its_degree < share * its_degree[~own].median()
        return is_new.index_fill_(0, self.untrained, True)


def degrees(facts: Triples, graph: KnowledgeGraph) -> Tensor:
    return torch.cat([facts.head, facts.tail]).bincount(minlength=graph.num_nodes)
