"""One hop of a path model, with its weights."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Parameter, init

from pyg_relkg.nn.axes import RELATIONS, Axis
from pyg_relkg.nn.models.paths.chains import NUM_GRADES
from pyg_relkg.nn.models.paths.propagation import Frontier
from pyg_relkg.nn.models.paths.queries import Queries
from pyg_relkg.nn.models.paths.reader import HIDDEN
from pyg_relkg.nn.models.paths.search import TracedHop
from pyg_relkg.ops.basic import pointers
from pyg_relkg.ops.paths.chains import Slots, grade_edges
from pyg_relkg.ops.paths.hop import MAX_LEVEL, Weights, hop, level
from pyg_relkg.ops.paths.update import update
from pyg_relkg.ops.paths.walk import NUM_BUCKETS, NUM_ROLES, Adjacency, Senders, fanout, follow
from pyg_relkg.triples import Triples

STATE_IN_GATE = 0.25
"""How much a state's own read-out counts in its gate, beside that of its last aggregate."""
FANOUT_COST = 0.5
"""States send in the order of their gates, divided by this power of their edges."""


class PathLayer(torch.nn.Module):
    """See :class:`PathNet`. ``relations`` counts reverses too, and is 0 without tables."""

    def __init__(self, relations: int, width: int, rank: int, reads_counts: bool) -> None:
        super().__init__()
        self.basis = Parameter(torch.empty(relations, 1 + rank, width)) if relations else None
        self.slot_lin = Linear(HIDDEN, width) if reads_counts else None
        # With counts, an edge's role is the grade of its chain, and these are steps between grades.
        self.by_role = Parameter(torch.empty(NUM_GRADES if reads_counts else NUM_ROLES, width))
        # Steps from bucket to bucket: at the two ends of an edge, and for a state's entity.
        self.by_count = Parameter(torch.empty(3, NUM_BUCKETS, width))
        self.lin, self.query_lin = Linear(2 * width, width, bias=False), Linear(width, 4 * width)
        self.norm = Parameter(torch.empty(2, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.slot_lin is not None:
            self.slot_lin.reset_parameters()
            init.normal_(self.slot_lin.bias, std=0.3)
            init.constant_(self.by_role, 1 / NUM_GRADES)
            if self.basis is not None:
                init.zeros_(self.basis)
        elif self.basis is not None:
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
        queries: Queries,
        old: Frontier,
        budget: int,
        cap: int,
        by_gate: int,
        by_score: int,
        trace: list[TracedHop] | None = None,
    ) -> Frontier:
        """Follows up to ``budget`` edges a query, and adds ``by_gate + by_score`` states."""
        graph, rel, counted = queries.graph.adjacency, queries.rel, queries.counted
        senders, num_edges = _order_senders(graph, old, cap)
        reverse, num_edges = queries.graph.reverse(rel), num_edges.clamp(max=budget)
        edges, reach = follow(graph, old.reach, senders, rel, reverse, num_edges, cap)
        score = queries.guide.with_arrivals(old.score, reach, old.reach.size)
        by_role: Tensor = self.by_role
        arrived = torch.zeros_like(reach.bucket)
        if counted is not None:
            chains = counted.asked, counted.slots.of_relation, counted.steps
            kind, arrived = grade_edges(edges, old.tag, *chains, score.size(1))
            edges, by_role = edges._replace(kind=kind), 0.5 + by_role.cumsum(0)

        bias, *reads = self.query_lin(queries.x).chunk(4, 1)  # [queries, width] each
        gate, read, state_read = (vector / vector.size(1) ** 0.5 for vector in reads)
        at_source, at_target, at_state = self.by_count.cumsum(1)  # [buckets, width] each
        by_counts = ((at_source.unsqueeze(1) + at_target) / 2).exp()
        scale = (by_role[:, None, None] * by_counts).flatten(0, 2)
        if trace is not None:  # Each edge of the one query becomes a kind of its own.
            followed = Triples(old.node[edges.state], edges.rel, reach.node[0, edges.column])
            trace.append(TracedHop(followed, scale.new_ones(len(followed), requires_grad=True)))
            scale = scale.detach()[edges.kind] * trace[-1].factor.unsqueeze(1)
            edges = edges._replace(kind=torch.arange(len(scale), device=scale.device).int())
        score, aggregate, logit, states = hop(
            x=old.h * old.gate.sigmoid().unsqueeze(1),
            weights=self._weights(queries),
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
        new = slice(len(old.context), None)
        context = torch.cat([old.context, queries.context(states.query[new], node[new])])
        bias = (bias.unsqueeze(1) + at_state).flatten(0, 1)  # [queries * buckets, width]
        bias_row = states.query * NUM_BUCKETS + reach.bucket[states]
        index = torch.stack([bias_row, states.query])
        h, readout = update(
            old.h, aggregate, self.lin.weight.T, self.norm, context, bias, state_read, index
        )
        tag = arrived[states].maximum(F.pad(old.tag, (0, len(node) - len(old.tag))))
        gate = logit + STATE_IN_GATE * readout
        return Frontier(reach, score, states, node, h, gate, readout, context, tag)

    def _weights(self, queries: Queries) -> Weights:
        """A part that the model lacks has a rank of 0, or one slot of zeros."""
        counted, learned, rel = queries.counted, queries.learned, queries.rel
        relations, width = 2 * queries.graph.num_relations, self.norm.size(1)
        if learned is None or self.basis is None:
            tables = self.norm.new_zeros(relations, 0, width), self.norm.new_zeros(len(rel), 0)
        else:
            tables = self.basis, learned.mix
        if counted is None or self.slot_lin is None:
            slots = Slots(rel.new_zeros(1, relations, dtype=torch.uint8), rel.new_zeros(1))
            return Weights(*tables, self.norm.new_zeros(1, width), slots, torch.zeros_like(rel))
        return Weights(*tables, self.slot_lin(counted.pairs), counted.slots, counted.asked)


def _order_senders(graph: Adjacency, frontier: Frontier, cap: int) -> tuple[Senders, Tensor]:
    """States with an open gate and few edges go first. Gives each query's edges in all too."""
    query, size = frontier.states.query, frontier.reach.size
    num_edges = fanout(graph, frontier.node, cap)
    merit = F.logsigmoid(frontier.gate.detach()) - FANOUT_COST * num_edges.clamp(min=1).log()
    order = (query * (2 * MAX_LEVEL) - level(merit)).argsort(stable=True)
    senders = Senders(pointers(query, len(size)), order, frontier.node[order])
    return senders, torch.zeros_like(size).index_add_(0, query, num_edges)
