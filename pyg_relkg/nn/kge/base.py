import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding
from torch.utils.data import DataLoader
from torch_geometric.nn.kge import KGEModel
from tqdm import tqdm

from pyg_relkg._utils.torch_internals import has_forward_hooks
from pyg_relkg.losses import bce_loss, margin_loss, power_penalty
from pyg_relkg.nn.axes import ENTITIES, RELATIONS, Axis
from pyg_relkg.nn.kge.normalization import running_statistics
from pyg_relkg.ops.embedding.blocks import Blocks, block_products
from pyg_relkg.ops.embedding.distance import pairwise_distance
from pyg_relkg.ops.embedding.powers import negative_root
from pyg_relkg.ops.matmul.products import dot_products
from pyg_relkg.ops.ranks import average_rank, check_scores

MAX_JOINED = 1 << 16


class ScoringHead(KGEModel):
    r"""The base of all heads: ``score = compare(query(z[anchor], r), z[candidates])``.

    Every question is a tail query, and relation ``r + num_relations`` is ``r`` reversed. A new
    head defines :meth:`query`, and :meth:`invert` unless it learns its reverses.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations, without reverses.
        hidden_channels: The width of an embedding.
        sparse: Whether the embeddings' gradients are sparse.
        learn_reverse: Whether reversed relations have parameters of their own.
    """

    rel_emb: Embedding
    p_norm: float | None = None
    """Scores are minus this norm of ``query - candidate``; with ``None``, their dot product."""
    margin: float = 1.0
    is_complex = False
    """Whether an entity is ``hidden_channels`` real parts followed by as many imaginary ones."""
    relation_shift: Tensor | None = None
    inner_channels = 0
    """The width of a layer inside :meth:`query`, if there is one, for estimates of memory."""

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        *,
        learn_reverse: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse)
        self.learn_reverse = learn_reverse
        _start_small(self.node_emb)
        _start_small(self.rel_emb)
        if learn_reverse:
            self.rel_emb = self.relation_table(hidden_channels)
        if self.is_complex:
            self.node_emb_im = _start_small(Embedding(num_nodes, hidden_channels, sparse=sparse))

    def relation_table(self, width: int) -> Embedding:
        """Returns a new table with a row for each relation, and for each learned reverse."""
        rows = self.num_relations * (2 if self.learn_reverse else 1)
        return _start_small(Embedding(rows, width, sparse=self.node_emb.sparse))

    def reset_parameters(self) -> None:
        """Draws all tables anew."""
        for table in self.children():
            if isinstance(table, Embedding):
                torch.nn.init.xavier_uniform_(table.weight)

    def entity_tables(self) -> list[Embedding]:
        """Returns the tables that have a row for each entity."""
        return [self.node_emb, self.node_emb_im] if self.is_complex else [self.node_emb]

    def relation_tables(self) -> list[Embedding]:
        """Returns the tables whose rows make up :meth:`relation`."""
        return [self.rel_emb]

    def table_axes(self) -> dict[str, Axis]:
        """Returns what the rows of each table stand for, so that they can follow an update."""
        axes = dict.fromkeys(self.relation_tables(), RELATIONS)
        axes |= dict.fromkeys(self.entity_tables(), ENTITIES)
        return {
            f"{name}.weight": axes[table] for name, table in self.named_modules() if table in axes
        }

    @property
    def entity_channels(self) -> int:
        """The width of ``z``."""
        return self.hidden_channels * (2 if self.is_complex else 1)

    # What a head defines #####################################################################

    def query(self, x: Tensor, rel_type: Tensor) -> Tensor:
        """Returns what anchors ``[batch, width]`` look for under relations ``[batch]``."""
        raise NotImplementedError

    def invert(self, relation: Tensor) -> Tensor:
        """Returns the vectors of the reversed relations."""
        raise NotImplementedError(f"{type(self).__name__} needs 'invert', or learn_reverse=True")

    def compare(self, query: Tensor, candidates: Tensor, rel_type: Tensor) -> Tensor:
        """Returns ``[batch, C]`` scores of candidates ``[C, width]`` or ``[batch, C, width]``."""
        if candidates.dim() == 2 and self.p_norm is None:
            return dot_products(query, candidates)
        if candidates.dim() == 2 and self.p_norm is not None:
            return -pairwise_distance(query, candidates, self.p_norm)
        if self.p_norm is None:
            return (query.unsqueeze(1) * candidates).sum(-1)
        return -(query.unsqueeze(1) - candidates).norm(self.p_norm, dim=-1)

    def compare_blocks(
        self, query: Tensor, candidates: Tensor, rel_type: Tensor, blocks: Blocks
    ) -> Tensor:
        """:meth:`compare` for a training step, in which each block of queries shares candidates.

        Returns:
            ``[queries, most columns]`` scores. Those after a block's candidates mean nothing.

        :meta private:
        """
        if self.compares_by_product:
            if self.p_norm is None:
                return block_products(query, candidates, blocks, "dot")
            return negative_root(block_products(query, candidates, blocks, "distance"))
        rows, columns = blocks
        parts = map(
            self.compare, query.split(rows), candidates.split(columns), rel_type.split(rows)
        )
        return torch.cat([F.pad(part, (0, max(columns) - part.size(1))) for part in parts])

    @property
    def compares_by_product(self) -> bool:
        """Whether training can find the scores of :meth:`compare` by a matrix product."""
        return type(self).compare is ScoringHead.compare and self.p_norm in (None, 2)

    @property
    def offset(self) -> float:
        """A constant that :meth:`score` adds."""
        return 0.0

    # Vectors #################################################################################

    def embed(self, index: Tensor | None = None) -> Tensor:
        """Returns rows of the head's own entity table, or all of it."""
        if index is None and self.node_emb.sparse and torch.is_grad_enabled():
            # Only a lookup gives a sparse gradient.
            index = torch.arange(self.num_nodes, device=self.node_emb.weight.device)
        parts = [table.weight if index is None else table(index) for table in self.entity_tables()]
        return torch.cat(parts, dim=-1) if self.is_complex else parts[0]

    def entities(self, index: Tensor | None = None, z: Tensor | None = None) -> Tensor:
        """Returns the vectors that are scored: rows of an encoder's ``z``, or of the table."""
        if z is None:
            return self.embed(index)
        if z.dim() != 2 or z.size(1) != self.entity_channels:
            raise ValueError(
                f"Expected 'z' of shape [entities, {self.entity_channels}] (got {list(z.shape)})"
            )
        if index is None:
            return z
        return z.index_select(0, index.flatten()).view(*index.shape, z.size(1))

    @property
    def scores_its_tables(self) -> bool:
        """Whether :meth:`entities` only looks rows up, so that training may read the tables itself.

        :meta private:
        """
        tables = self.entity_tables()
        return self.reads_plainly(tables, "entities", "embed", "entity_tables")

    def reads_plainly(self, tables: list[Embedding], *methods: str) -> bool:
        """Returns whether neither these tables nor a subclass's methods change what is looked up.

        :meta private:
        """
        return all(getattr(type(self), m) is getattr(ScoringHead, m) for m in methods) and all(
            type(table) is Embedding
            and not (table.max_norm or table.scale_grad_by_freq or has_forward_hooks(table))
            and table.padding_idx is None
            for table in tables
        )

    def embed_relation(self, row: Tensor) -> Tensor:
        """Returns rows of the relation tables."""
        return self.rel_emb(row)

    def relation_row(self, rel_type: Tensor) -> Tensor:
        """Returns where the relations' parameters are. An id out of range stays out of range."""
        if self.learn_reverse:
            return rel_type
        return rel_type.where(rel_type < self.num_relations, rel_type - self.num_relations)

    def relation(self, rel_type: Tensor) -> Tensor:
        """Returns the vectors of relations ``[batch]``, reversed ones included."""
        row = self.relation_row(rel_type)
        vectors, reverse = self.embed_relation(row), row != rel_type
        if self.relation_shift is not None:
            vectors = vectors + self.relation_shift.index_select(0, row)
        must_look = row.is_cpu or type(self).invert is ScoringHead.invert  # A GPU would wait.
        if self.learn_reverse or (must_look and not reverse.any()):
            return vectors
        return torch.where(reverse.unsqueeze(1), self.invert(vectors), vectors)

    def with_relations(self, shift: Tensor) -> "ScoringHead":
        """Returns a view of the head whose relation vectors have an encoder's added to them."""
        view = copy.copy(self)
        view.relation_shift = shift
        return view

    def per_relation(self, function: Callable[[Tensor], Tensor], rel_type: Tensor) -> Tensor:
        """Returns ``function(rel_type)``. A large batch computes each relation's row only once."""
        if len(rel_type) <= 2 * self.num_relations or self.rel_emb.sparse:
            return function(rel_type)
        every = torch.arange(2 * self.num_relations, device=rel_type.device)
        return function(every).index_select(0, rel_type)

    def forward_relations(self) -> Tensor:
        """Returns the vectors of all relations, without their reverses."""
        return self.relation(torch.arange(self.num_relations, device=self.rel_emb.weight.device))

    # Scores ##################################################################################

    def score(
        self,
        anchor: Tensor,
        rel_type: Tensor,
        candidates: Tensor | None = None,
        z: Tensor | None = None,
    ) -> Tensor:
        """Returns the ``[batch, C]`` scores of the tails of ``(anchor, rel_type, ?)``.

        Args:
            anchor: ``[batch]``.
            rel_type: ``[batch]``. ``r + num_relations`` asks for the heads of ``r``.
            candidates: ``None`` for all entities, ``[C]`` if shared, or ``[batch, C]``.
            z: An encoder's output to use in place of the table.
        """
        return self.prepare(anchor, rel_type, z)(candidates)

    def prepare(
        self, anchor: Tensor, rel_type: Tensor, z: Tensor | None = None
    ) -> Callable[[Tensor | None], Tensor]:
        """Returns :meth:`score` for these queries, as a function of the candidates."""
        anchor, rel_type = broadcast(anchor=anchor, rel_type=rel_type)
        query = self.query(self.entities(anchor, z), rel_type)
        needs_lookup = self.node_emb.sparse and torch.is_grad_enabled()
        by_halves = z is None and self.is_complex and self.scores_in_place and not needs_lookup

        def scores(candidates: Tensor | None) -> Tensor:
            if candidates is None and by_halves:
                tables = (table.weight for table in self.entity_tables())
                real, imaginary = map(self.compare, query.chunk(2, 1), tables, [rel_type] * 2)
                found = real.add_(imaginary)
            elif candidates is not None and candidates.dim() == 2 and len(candidates) != len(query):
                rel, _ = broadcast(rel_type=rel_type, candidates=candidates[:, 0])
                own = self.entities(candidates, z).expand(len(rel), -1, -1)
                found = self.compare(query.expand(len(rel), -1), own, rel)
            else:
                found = self.compare(query, self.entities(candidates, z), rel_type)
            return found + self.offset if self.offset else found

        return scores

    def scorer(self, z: Tensor | None = None) -> Callable[..., Tensor]:
        """Returns :meth:`score` for the present weights, as the evaluator takes it."""
        return partial(self.score, z=self.scored_table(z))

    def scored_table(self, z: Tensor | None) -> Tensor | None:
        """Returns the ``z`` to use for many queries: the given one, or the joined tables."""
        is_small = self.num_nodes <= MAX_JOINED  # A larger table is not worth its copy.
        return self.embed() if z is None and is_small and not self.scores_in_place else z

    @property
    def scores_in_place(self) -> bool:
        """Whether all entities can be scored without a copy: a dot product adds up by halves.

        :meta private:
        """
        is_dot = self.compares_by_product and self.p_norm is None
        return self.scores_its_tables and (is_dot or not self.is_complex)

    def forward(
        self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, z: Tensor | None = None
    ) -> Tensor:
        """Returns the scores of triples."""
        head, rel, tail = broadcast(head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        return self.score(head.flatten(), rel.flatten(), tail.reshape(-1, 1), z).view(head.shape)

    def score_relations(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns ``[batch, num_relations]`` scores of head and tail vectors, without offset."""
        count = self.num_relations
        rel = torch.arange(count, device=x.device).repeat_interleave(x.size(0))
        with running_statistics(self):  # Nearly all of these queries are made up.
            query = self.query(x.repeat(count, 1), rel)
        return self.compare(query, y.repeat(count, 1).unsqueeze(1), rel).view(count, -1).T

    def relation_penalty(self, rel_type: Tensor, p: int) -> Tensor:
        """Returns :func:`~pyg_relkg.losses.power_penalty` for each of the relations ``[batch]``."""
        return power_penalty(self.relation(rel_type), p, self.is_complex)

    # PyG's training and test protocol ########################################################

    def loader(
        self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, **kwargs: Any
    ) -> DataLoader:
        """Returns PyG's loader of batches of triples, which takes ``DataLoader``'s options."""
        triples = broadcast(head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        return super().loader(*triples, **kwargs)

    @torch.no_grad()
    def random_sample(
        self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the triples with another head in the first half, and another tail in the second.

        The new entity is uniform over all others. With one entity, the triples stay as they are.
        """
        head, _, tail = broadcast(head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        half, count = head.numel() // 2, self.num_nodes
        shift = torch.randint(1, max(2, count), head.size(), device=head.device)
        head, tail = head.clone(), tail.clone()
        head[:half] = (head[:half] + shift[:half]) % count
        tail[half:] = (tail[half:] + shift[half:]) % count
        return head, rel_type, tail

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the loss against one unfiltered negative for each triple, as in PyG."""
        pos = self(head_index, rel_type, tail_index)
        neg = self(*self.random_sample(head_index, rel_type, tail_index))
        if self.is_complex:  # PyG's ComplEx and RotatE average over positives and negatives.
            return bce_loss(pos.flatten(), neg.reshape(-1, 1)) / 2
        return margin_loss(pos.flatten(), neg.reshape(-1, 1), self.margin)

    @torch.no_grad()
    def test(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        tail_index: Tensor,
        batch_size: int,
        k: int = 10,
        log: bool = True,
    ) -> tuple[float, float, float]:
        """Returns mean rank, MRR and Hits@k in PyG's protocol: raw, and for tails only.

        Ranks count from 1 and ties are averaged. Published figures are filtered and cover both
        directions: for those, use :func:`pyg_relkg.evaluation.rank_triples`.
        ``batch_size`` bounds the number of queries scored at once.
        """
        head, rel, tail = broadcast(head_index=head_index, rel_type=rel_type, tail_index=tail_index)
        scorer, ranks = self.scorer(), []
        step = max(1, min(batch_size, (1 << 22) // self.num_nodes))
        for rows in tqdm(rel.argsort().split(step), disable=not log):
            scores = scorer(head[rows], rel[rows])
            check_scores(scores)
            ranks.append(average_rank(scores, tail[rows].long()).cpu().double())
        rank = torch.cat(ranks)
        return float(rank.mean()), float((1 / rank).mean()), float((rank <= k).double().mean())


def _start_small(table: Embedding) -> Embedding:
    """Scales torch's unit normal weights to Xavier's deviation, for heads that never reset them."""
    with torch.no_grad():
        table.weight.mul_((2 / max(1, sum(table.weight.shape))) ** 0.5)
    return table


def broadcast(**ids: Tensor) -> tuple[Tensor, ...]:
    """Returns the ids in one shape, in which a single id stands for all rows."""
    try:
        return torch.broadcast_tensors(*ids.values())
    except RuntimeError:
        shapes = ", ".join(f"{name} {list(each.shape)}" for name, each in ids.items())
        raise ValueError(f"Expected ids of one length, or of length 1 (got {shapes})") from None


def for_each_row(rel_type: Tensor, x: Tensor) -> Tensor:
    """Returns a relation for each row of ``x``. Grouping by relation would drop the other rows."""
    if rel_type.numel() not in (1, len(x)):
        raise ValueError(f"Expected a relation for each of {len(x)} rows (got {len(rel_type)})")
    return rel_type.expand(len(x))


def unit(x: Tensor, p: float) -> Tensor:
    return F.normalize(x, p=p, dim=-1)
