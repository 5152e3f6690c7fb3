import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import ModuleList
from torch_geometric.nn.inits import reset

from pyg_relkg._utils.contexts import without_autocast
from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.nn.models.base import Binding, LinkModel, Reason, Scores
from pyg_relkg.nn.models.paths.graph import PathGraph
from pyg_relkg.nn.models.paths.layer import PathLayer
from pyg_relkg.nn.models.paths.profiles import ProfileEncoder, Profiles
from pyg_relkg.nn.models.paths.propagation import Frontier, Propagation
from pyg_relkg.nn.models.paths.queries import Queries, QueryEncoder
from pyg_relkg.nn.models.paths.reasons import weighed_paths
from pyg_relkg.nn.models.paths.scores import PathScores, Reached
from pyg_relkg.nn.models.paths.search import TracedHop
from pyg_relkg.ops.basic import check_range
from pyg_relkg.triples import Triples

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
        relations, width, profile = 2 * num_relations, hidden_channels, profile_channels
        if query_rank is None:
            query_rank = min(MAX_QUERY_RANK, max(0, BASIS_ROWS // relations - 1))
        elif query_rank < 0:
            raise ValueError(f"Expected 'query_rank' to be at least 0 (got {query_rank})")
        self.num_relations, self.num_node_types = num_relations, num_node_types
        self.num_states, self.edge_budget = tuple(num_states), edge_budget
        self.max_neighbors, self.eval_factor = max_neighbors, eval_factor
        self.feature_channels = dict(feature_channels or {})

        self.profiles = ProfileEncoder(
            num_relations, profile, width, num_node_types, self.feature_channels
        )
        self.queries = QueryEncoder(relations, width, profile, query_rank)
        self.layers = ModuleList(PathLayer(relations, width, query_rank) for _ in num_states)

    def reset_parameters(self) -> None:
        for module in (self.profiles, self.queries, *self.layers):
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
        return PathBinding(self, self.index(graph))

    def bind_with(self, graph: MessageGraph, larger: MessageGraph) -> "PathBinding":
        """Returns the model on the ``larger`` graph."""
        return self.bind(larger)

    @property
    def is_trained(self) -> bool:
        """Whether a weight that starts as zero, and that every step moves, has moved."""
        return bool(self.queries.by_count.any())

    def index(self, graph: MessageGraph) -> PathGraph:
        """Checks that ``graph`` suits the model, and returns its index."""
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
        return list(self.profiles.parameters())

    @without_autocast()
    def propagate(
        self, profiles: Profiles, anchor: Tensor, rel: Tensor, trace: list[TracedHop] | None = None
    ) -> Propagation:
        """Runs all hops for ``[queries]`` tail queries, and returns what they found.

        For a single query, ``trace`` gains the edges of each hop.
        """
        factor = 1 if self.training else self.eval_factor
        budget = self.edge_budget * factor
        queries = self.queries(profiles, anchor, rel)
        frontier = Frontier.at_anchors(profiles, queries)
        for i, (layer, count) in enumerate(zip(self.layers, self.num_states, strict=True)):
            count *= factor
            # Early states are there to pass messages on, and late ones to be scored.
            by_gate = 0 if i == len(self.layers) - 1 else count if i == 0 else count // 2
            cap = self.max_neighbors if i > 0 else max(self.max_neighbors, budget // FIRST_HOP_ROWS)
            frontier = layer(
                profiles, queries, frontier, budget, cap, by_gate, count - by_gate, trace
            )
        return Propagation(profiles, queries, frontier)

    def extra_repr(self) -> str:
        return f"{self.num_relations}, num_states={self.num_states}, edge_budget={self.edge_budget}"


class PathBinding(Binding):
    """A :class:`PathNet` with a graph's index and profiles. Bind again when the weights change."""

    uses_paths = True

    def __init__(self, model: PathNet, graph: PathGraph) -> None:
        self.model, self.graph = model, graph
        self.profiles = Profiles(model.profiles, graph)
        self.sample = graph.fixed_sample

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
        parts, reached = [], []
        for some in zip(anchor.long().split(step), rel.long().split(step), strict=True):
            found = self.model.propagate(self.profiles, *some)
            # From logits to log P(tail | anchor, rel) + log P(rel | anchor).
            _, negatives = found.negatives(self.sample)
            shift = (found.queries.log_rel - negatives.final.logsumexp(1)).unsqueeze(1)
            parts.append(found.queries._replace(prior=found.queries.prior + shift))
            reached.append(Reached(found.last.reach, found.final + shift))
        queries = Queries(*map(torch.cat, zip(*parts, strict=True)))
        return PathScores(self.profiles, queries, reached, marks_facts=not self.model.training)

    def reasons(self, link: Triples, count: int, symmetric: Sequence[int] = ()) -> list[Reason]:
        def log_odds(hidden: Triples, trace: list[TracedHop] | None) -> Tensor:
            forward = hidden.rel % self.graph.num_relations
            mirrors = hidden[torch.isin(forward, forward.new_tensor(symmetric))].flip()
            profiles = self.without(Triples.cat([hidden, mirrors])).profiles
            found = self.model.propagate(profiles, link.head, link.rel, trace)
            return found.log_odds(link.tail.unsqueeze(1), self.sample).sum()

        return weighed_paths(log_odds, link)[:count]

    def sees(self, triples: Triples) -> Tensor:
        return self.graph.has(triples)

    @torch.no_grad()
    def without(self, facts: Triples) -> "PathBinding":
        other = copy.copy(self)
        other.graph = self.graph.without(facts)
        other.profiles = self.profiles.on(other.graph)
        return other

    @torch.no_grad()
    def on(self, graph: MessageGraph) -> "PathBinding":
        return self.model.bind(graph)

    def inductive(self) -> "PathBinding | None":
        return self if self.model.is_trained else None
