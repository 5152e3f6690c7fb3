"""One hop of a path model, with its weights."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Parameter, init

from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.models.paths.profiles import Profiles
from pyg_relkg.nn.models.paths.propagation import Frontier
from pyg_relkg.nn.models.paths.queries import Queries
from pyg_relkg.nn.models.paths.search import TracedHop
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.paths.hop import MAX_LEVEL, hop, level, score_arrivals
from pyg_relkg.ops.paths.update import update
from pyg_relkg.ops.paths.walk import NUM_BUCKETS, NUM_ROLES, Adjacency, Senders, fanout, follow
from pyg_relkg.triples import Triples

STATE_IN_GATE = 0.25
"""How much a state's own read-out counts in its gate, beside that of its last aggregate."""
FANOUT_COST = 0.5
"""States send in the order of their gates, divided by this power of their edges."""


class PathLayer(torch.nn.Module):
    """See :class:`PathNet`. ``relations`` counts reverses too."""

    def __init__(self, relations: int, width: int, rank: int) -> None:
        super().__init__()
        self.basis = Parameter(torch.empty(relations, 1 + rank, width))
        self.by_role = Parameter(torch.empty(NUM_ROLES, width))
        # Steps from bucket to bucket: at the two ends of an edge, and for a state's entity.
        self.by_count = Parameter(torch.empty(3, NUM_BUCKETS, width))
        self.lin, self.query_lin = Linear(2 * width, width, bias=False), Linear(width, 4 * width)
        self.norm = Parameter(torch.empty(2, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.basis[:, 0], std=0.5)
        init.normal_(self.basis[:, 1:], std=0.1)
        init.ones_(self.by_role)
        init.zeros_(self.by_count)
        init.ones_(self.norm[0])
        init.zeros_(self.norm[1])
        self.lin.reset_parameters()
        self.query_lin.reset_parameters()

    def table_axes(self) -> dict[str, Axis]:
        return {"basis": RELATIONS}

    def forward(
        self,
        profiles: Profiles,
        queries: Queries,
        old: Frontier,
        budget: int,
        cap: int,
        by_gate: int,
        by_score: int,
        trace: list[TracedHop] | None = None,
    ) -> Frontier:
        """Follows up to ``budget`` edges a query, and adds ``by_gate + by_score`` states."""
        graph, rel, first = profiles.graph.adjacency, queries.rel, old.reach.size
        senders, num_edges = _order_senders(graph, old, cap)
        reverse, num_edges = profiles.graph.reverse(rel), num_edges.clamp(max=budget)
        edges, reach = follow(graph, old.reach, senders, rel, reverse, num_edges, cap)
        table = profiles.of_arrivals(reach, first)
        score = score_arrivals(
            old.score, queries.wanted, queries.prior, table.profile, table.row, reach, first
        )

        bias, *reads = self.query_lin(queries.x).chunk(4, 1)  # [queries, width] each
        gate, read, state_read = (vector / vector.size(1) ** 0.5 for vector in reads)
        at_source, at_target, at_state = self.by_count.cumsum(1)  # [buckets, width] each
        by_counts = ((at_source.unsqueeze(1) + at_target) / 2).exp()
        scale = (self.by_role[:, None, None] * by_counts).flatten(0, 2)
        if trace is not None:  # Each edge of the one query becomes a kind of its own.
            followed = Triples(old.node[edges.state], edges.rel, reach.node[0, edges.column])
            trace.append(TracedHop(followed, scale.new_ones(len(followed), requires_grad=True)))
            scale = scale.detach()[edges.kind] * trace[-1].factor.unsqueeze(1)
            edges = edges._replace(kind=torch.arange(len(scale), device=scale.device).int())
        score, aggregate, logit, states = hop(
            x=old.h * old.gate.sigmoid().unsqueeze(1),
            basis=self.basis,
            mix=queries.mix,
            scale=scale,
            gate=gate,
            read=read,
            score=score,
            edges=edges,
            size=reach.size,
            states=old.states,
            by_gate=by_gate,
            by_score=by_score,
        )

        node = reach.node[states].long()
        table = profiles.of(node)
        bias = (bias.unsqueeze(1) + at_state).flatten(0, 1)  # [queries * buckets, width]
        bias_row = states.query * NUM_BUCKETS + reach.bucket[states]
        index = torch.stack([table.row.long(), bias_row, states.query])
        h, readout = update(
            old.h, aggregate, self.lin.weight.T, self.norm, table.context, bias, state_read, index
        )
        return Frontier(reach, score, states, node, h, logit + STATE_IN_GATE * readout, readout)


def _order_senders(graph: Adjacency, frontier: Frontier, cap: int) -> tuple[Senders, Tensor]:
    """States with an open gate and few edges go first. Gives each query's edges in all too."""
    query, size = frontier.states.query, frontier.reach.size
    num_edges = fanout(graph, frontier.node, cap)
    merit = F.logsigmoid(frontier.gate.detach()) - FANOUT_COST * num_edges.clamp(min=1).log()
    order = (query * (2 * MAX_LEVEL) - level(merit)).argsort(stable=True)
    senders = Senders(pointers(query, len(size)), order, frontier.node[order])
    return senders, torch.zeros_like(size).index_add_(0, query, num_edges)
