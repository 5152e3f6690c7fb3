import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import ModuleList
from torch_geometric.nn.inits import reset

from pyg_relkg._utils.contexts import without_autocast
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.base import Binding, LinkModel, Reason, Scores
from pyg_relkg.nn.models.paths.counting import Counter
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.nn.models.paths.layer import PathLayer
from pyg_relkg.nn.models.paths.profiles import ProfileEncoder, Profiles
from pyg_relkg.nn.models.paths.propagation import Frontier, Propagation
from pyg_relkg.nn.models.paths.queries import Queries, View
from pyg_relkg.nn.models.paths.reader import CountReader
from pyg_relkg.nn.models.paths.reasons import weighed_paths
from pyg_relkg.nn.models.paths.scores import PathScores, joined
from pyg_relkg.nn.models.paths.search import TracedHop
from pyg_relkg.nn.models.paths.tables import QueryEncoder
from pyg_relkg.ops.basic import check_range
from pyg_relkg.triples import Triples

WEIGHTS = Path(__file__).with_name("pretrained.safetensors")
PRETRAINED_WIDTH, PRETRAINED_HOPS = 32, 6
MAX_QUERY_RANK, BASIS_ROWS = 16, 1 << 14
FIRST_HOP_ROWS = 8
"""One relation of a hub may take this part of the first hop's budget."""
EDGES_AT_ONCE, QUERIES_AT_ONCE = 1 << 21, 256


class PathNet(LinkModel):
    r"""Scores a query's answers by the paths that lead to them, in any graph of its relations.

    As in `NBFNet <https://arxiv.org/abs/2106.06935>`_, messages spread from the query's entity,
    and no entity has a parameter. As in `A*Net <https://arxiv.org/abs/2206.04798>`_ and
    `AdaProp <https://arxiv.org/abs/2205.15319>`_, only the most promising entities keep a state
    :math:`h` and pass it on. For query :math:`q`, a hop computes

    .. math::
        a_v &= \bigoplus_{(u, r, v)} \sigma(g_u) \, h_u \odot w_{q,r} \odot s(c_{u,r}, c_{v,r})

        h_v &\leftarrow h_v + \mathrm{ReLU}(\mathrm{LayerNorm}(A a_v + B h_v + C p_v + D q))

    where :math:`\bigoplus` sums half of the channels and takes the maximum of the others,
    :math:`g` is a gate, and :math:`s` a learned function of R-GCN's counts :math:`c`. The
    *profile* :math:`p_v` comes from an entity's counts, type and features. A score is the match of
    the profile with the query, plus read-outs of each :math:`a_v` and of the last :math:`h_v`.
    It estimates :math:`\log P(r, t \mid h)` for a missing fact, so relations can be compared.

    The vectors :math:`w` and the profiles come from a learned table for each relation, from a
    network that reads :func:`count_relations`, or from the sum of both. The network alone needs no
    training on a graph: see :meth:`pretrained`.

    Args:
        num_relations: The number of relations, without reverses.
        hidden_channels: The width of a state. Multiples of 16 are the quickest.
        num_states: For each hop, how many more entities get a state.
        edge_budget: The most edges that a query follows in a hop.
        max_neighbors: The most edges followed for one entity and relation, after the first hop.
        profile_channels: The width of a profile.
        query_rank: The rank of the query's effect on :math:`w`. By default 16, or less with
            over 480 relations.
        eval_factor: In evaluation mode, multiplies ``num_states`` and ``edge_budget``.
        num_node_types: The number of node types.
        feature_channels: The number of features of each node type that has any.
        counts: Whether it has the network that reads counts.
        tables: Whether it has tables for each relation. Beside the network they start with no
            effect. Only they read node types and features.

    Example:
        >>> facts = Triples(head=tensor([0, 1]), rel=tensor([0, 1]), tail=tensor([1, 2]))
        >>> graph = MessageGraph(facts, num_nodes=4, num_relations=2)
        >>> model = PathNet(num_relations=2)
        >>> model(graph, anchor=tensor([0, 2]), rel=tensor([1, 3])).shape
        torch.Size([2, 4])

    To train it, leave the facts to predict out of the graph, and take the cross-entropy. Autocast
    does not apply to it.
    """

    reads_new_facts = True

    def __init__(
        self,
        num_relations: int,
        hidden_channels: int = 32,
        num_states: Sequence[int] = (64, 192, 128),
        edge_budget: int = 8000,
        *,
        max_neighbors: int = 128,
        profile_channels: int = 64,
        query_rank: int | None = None,
        eval_factor: int = 1,
        num_node_types: int = 1,
        feature_channels: Mapping[int, int] | None = None,
        counts: bool = False,
        tables: bool = True,
    ) -> None:
        super().__init__()
        sizes = {
            "num_relations": num_relations,
            "hidden_channels": hidden_channels,
            "edge_budget": edge_budget,
            "max_neighbors": max_neighbors,
            "profile_channels": profile_channels,
            "eval_factor": eval_factor,
            "num_node_types": num_node_types,
        }
        for name, size in sizes.items():
            if size < 1:
                raise ValueError(f"Expected '{name}' to be positive (got {size})")
        if min(num_states, default=0) < 1:
            raise ValueError(
                f"Expected 'num_states' to have a positive number for each hop (got {num_states})"
            )
        if not (counts or tables):
            raise ValueError("Expected at least one of 'counts' and 'tables'")
        relations, width, profile = 2 * num_relations, hidden_channels, profile_channels
        if query_rank is None:
            query_rank = min(MAX_QUERY_RANK, max(0, BASIS_ROWS // relations - 1))
        elif query_rank < 0:
            raise ValueError(f"Expected 'query_rank' to be at least 0 (got {query_rank})")
        self.num_relations, self.num_node_types = num_relations, num_node_types
        self.num_states, self.edge_budget = tuple(num_states), edge_budget
        self.max_neighbors, self.eval_factor = max_neighbors, eval_factor
        self.feature_channels = dict(feature_channels or {})

        self.reads_new_relations = counts
        self.profiles = self.queries = None
        if tables:
            self.profiles = ProfileEncoder(
                num_relations, profile, width, num_node_types, self.feature_channels, counts
            )
            self.queries = QueryEncoder(relations, width, profile, query_rank, counts)
        self.reader = CountReader(width) if counts else None
        self.layers = ModuleList(
            PathLayer(relations * tables, width, query_rank, counts) for _ in num_states
        )

    @staticmethod
    def pretrained(num_relations: int, tables: bool = False, **options: Any) -> "PathNet":
        """Makes the model that answers on any graph without training.

        Args:
            num_relations: The number of relations, without reverses.
            tables: Adds a residual for each relation, to train on one graph. It starts as zero.
            **options: The class's other arguments. The weights have a width of 32 and six hops.

        Returns:
            The model, in evaluation mode.
        """
        model = PathNet(num_relations, counts=True, tables=tables, **options)
        width, hops = options.get("hidden_channels", PRETRAINED_WIDTH), len(model.layers)
        if width != PRETRAINED_WIDTH or hops > PRETRAINED_HOPS:
            raise ValueError(
                f"The pretrained weights have a width of {PRETRAINED_WIDTH} and at most "
                f"{PRETRAINED_HOPS} hops (got {width} and {hops})"
            )
        saved = load_file(WEIGHTS)
        shared = {name: saved[name] for name in model.shared_weights()}
        if not model.layers[0].get_parameter("norm").is_meta:  # A sketch has only sizes.
            model.load_state_dict(shared, strict=False)
        return model.eval()

    def shared_weights(self) -> dict[str, Tensor]:
        """Returns the weights that mean the same on every graph, by name."""
        weights = self.named_parameters() if self.reader is not None else ()
        own = "profiles.", "queries."
        return {n: w for n, w in weights if not (n.startswith(own) or n.endswith(".basis"))}

    def reset_parameters(self) -> None:
        for module in (self.profiles, self.queries, self.reader, *self.layers):
            if module is not None:
                reset(module)

    def forward(self, graph: MessageGraph, anchor: Tensor, rel: Tensor) -> Tensor:
        """Scores every entity as the tail of each query ``(anchor, rel, ?)``.

        Relation ``r + num_relations`` is ``r`` reversed. For more than one batch, :meth:`bind`.

        Returns:
            The ``[queries, entities]`` scores.
        """
        return self.bind(graph).prepare(anchor, rel)(None)

    def bind(self, graph: MessageGraph) -> "PathBinding":
        """Indexes ``graph`` and computes its profiles, once for any number of queries.

        Returns:
            A binding, whose ``prepare(anchor, rel)`` gives a function that scores candidates.
        """
        return PathBinding(self, self.view(self.index(graph), Counter.of(graph)))

    def bind_with(self, graph: MessageGraph, larger: MessageGraph) -> "PathBinding":
        """Returns the model on the ``larger`` graph."""
        return self.bind(larger)

    @property
    def is_trained(self) -> bool:
        """Whether a weight that starts as zero, and that every step moves, has moved."""
        return bool(self.layers[0].get_parameter("by_count").any())

    def index(self, graph: MessageGraph) -> PathGraph:
        """Checks that ``graph`` suits the model, and returns its index."""
        if self.profiles is None:
            return PathGraph.of(graph)
        if graph.num_relations != self.num_relations:
            raise ValueError(
                f"Expected a graph of {self.num_relations} relations (got {graph.num_relations})"
            )
        if graph.node_type is not None:
            check_range("node_type", graph.node_type, self.num_node_types)
            if graph.node_type.shape != (graph.num_nodes,):
                raise ValueError(
                    f"Expected a node type for each of {graph.num_nodes} entities "
                    f"(got shape {list(graph.node_type.shape)})"
                )
        index = PathGraph.of(graph)
        channels = {features.node_type: features.x.size(1) for features in index.features}
        if channels != self.feature_channels:
            raise ValueError(
                f"Expected node features that match 'feature_channels', {self.feature_channels} "
                f"by node type (got {channels})"
            )
        return index

    def bound_weights(self) -> list[Tensor]:
        """Returns those of the profiles. Each query reads the others anew."""
        return [] if self.profiles is None else list(self.profiles.parameters())

    def view(self, graph: PathGraph, counter: Counter | None, lazy: bool = False) -> View:
        """Returns what the model reads of a graph. ``lazy`` computes each profile when needed."""
        profiles = None if self.profiles is None else Profiles(self.profiles, graph, lazy)
        return View(graph, profiles, counter)

    @without_autocast()
    def propagate(
        self,
        view: View,
        anchor: Tensor,
        rel: Tensor,
        trace: list[TracedHop] | None = None,
        edge_budget: int | None = None,
    ) -> Propagation:
        """Runs all hops for ``[queries]`` tail queries, and returns what they found.

        Further columns of ``rel`` are relations to give the chance of, besides the query's own.
        For a single query, ``trace`` gains the edges of each hop.
        """
        factor = 1 if self.training else self.eval_factor
        budget, rels = (edge_budget or self.edge_budget) * factor, rel.reshape(len(anchor), -1)
        counted = self.reader(view.graph, view.counter, anchor, rels) if self.reader else None
        learned = self.queries(view.profiles, anchor, rels) if self.queries else None
        queries = Queries(view.graph, anchor, rels[:, 0].contiguous(), counted, learned)
        frontier = Frontier.at_anchors(queries)
        for i, (layer, count) in enumerate(zip(self.layers, self.num_states, strict=False)):
            count *= factor
            # Early states are there to pass messages on, and late ones to be scored.
            by_gate = 0 if i == len(self.num_states) - 1 else count if i == 0 else count // 2
            cap = self.max_neighbors if i > 0 else max(self.max_neighbors, budget // FIRST_HOP_ROWS)
            frontier = layer(queries, frontier, budget, cap, by_gate, count - by_gate, trace)
        return Propagation(queries, frontier)

    def extra_repr(self) -> str:
        return f"{self.num_relations}, num_states={self.num_states}, edge_budget={self.edge_budget}"


class PathBinding(Binding):
    """A :class:`PathNet` with a graph's index and profiles. Bind again when the weights change."""

    uses_paths = True

    def __init__(self, model: PathNet, view: View) -> None:
        self.model, self.view, self.sample = model, view, view.graph.fixed_sample

    @property
    def graph(self) -> PathGraph:
        return self.view.graph

    def prepare(self, anchor: Tensor, rel: Tensor) -> Scores:
        """Propagates once for ``[queries]`` tail queries, a bounded number at a time.

        Relation ``r + num_relations`` is ``r`` reversed.

        Returns:
            A function that scores candidates: see :class:`PathScores`. In evaluation mode, a fact
            of the graph scores 0, the logarithm of certainty.
        """
        if anchor.dim() != 1 or anchor.shape != rel.shape or len(anchor) == 0:
            raise ValueError(
                "Expected 'anchor' and 'rel' to be vectors of one length, with at least one query "
                f"(got shapes {list(anchor.shape)} and {list(rel.shape)})"
            )
        check_range("anchor", anchor, self.graph.num_nodes)
        check_range("rel", rel, 2 * self.graph.num_relations)
        budget = self.model.edge_budget * self.model.eval_factor
        step = max(1, min(QUERIES_AT_ONCE, EDGES_AT_ONCE // budget))
        model = self.model
        batches = zip(anchor.long().split(step), rel.long().split(step), strict=True)
        parts = [
            PathScores(model.propagate(self.view, *some), self.sample, not model.training)
            for some in batches
        ]

        def scores(candidates: Tensor | None) -> Tensor:
            if candidates is None:
                return joined([part(None) for part in parts])
            check_range("candidates", candidates, self.graph.num_nodes)
            if (node := candidates.long()).dim() == 1:
                return joined([part(node) for part in parts])
            if node.dim() == 2 and len(node) == len(anchor):
                return joined(
                    [part(own) for part, own in zip(parts, node.split(step), strict=True)]
                )
            raise ValueError(
                f"Expected candidates of shape [C] or [{len(anchor)}, C] (got {list(node.shape)})"
            )

        return scores

    def reasons(self, link: Triples, count: int, symmetric: Sequence[int] = ()) -> list[Reason]:
        def without(facts: Triples) -> View:
            forward = facts.rel % self.graph.num_relations
            mirrors = facts[torch.isin(forward, forward.new_tensor(symmetric))].flip()
            return self.without(Triples.cat([facts, mirrors])).view

        counter = without(link).counter  # Taking a path out is to leave the counts as they are.

        def log_odds(hidden: Triples, trace: list[TracedHop] | None) -> Tensor:
            view = without(hidden)._replace(counter=counter)
            found = self.model.propagate(view, link.head, link.rel, trace)
            return found.log_odds(link.tail.unsqueeze(1), self.sample).sum()

        return weighed_paths(log_odds, link)[:count]

    def sees(self, triples: Triples) -> Tensor:
        return self.graph.has(triples)

    @torch.no_grad()
    def without(self, facts: Triples) -> "PathBinding":
        other, graph, profiles = copy.copy(self), self.graph.without(facts), self.view.profiles
        counter = Counter(graph) if self.graph.has(facts).any() else self.view.counter
        other.view = View(graph, profiles and profiles.on(graph), counter)
        return other

    @torch.no_grad()
    def on(self, graph: MessageGraph) -> "PathBinding":
        return self.model.bind(graph)

    def inductive(self) -> "PathBinding | None":
        return self if self.model.is_trained else None
