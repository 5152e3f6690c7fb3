"""An episode is a random part of a graph, with some facts to predict from the others."""

import torch
import torch.nn.functional as F
from generated import generate, log_uniform

from pyg_relkg.neighbors import MessageGraph
from pyg_relkg.triples import Triples

GENERATED, WHOLE, WITH_CONTEXT, HIDDEN_PAIRS = 0.3, 0.02, 0.15, 0.2
"""The shares of the episodes that are so."""
ASKED, MAX_FACTS, MIN_TARGETS = 0.1, 60_000, 30


def sizes(facts):
    return int(facts.edge_index.max()) + 1, int(facts.rel.max()) + 1


def degrees(facts, size):
    return facts.edge_index.flatten().bincount(minlength=size)


def renumbered(facts):
    (head, tail), rel = (x.unique(return_inverse=True)[1] for x in (facts.edge_index, facts.rel))
    return Triples(head, rel, tail)


def region(facts, rng):
    """Spreads from a few entities, and keeps the facts among those that it reaches."""
    nodes, relations = sizes(facts)
    if relations > 12 and rng.random() < 0.6:
        is_kept = torch.rand(relations) < rng.uniform(0.15, 1)
        facts = facts[is_kept[facts.rel]]
    if rng.random() < 0.3:  # Makes the frequent relations rarer.
        count = facts.rel.bincount()
        facts = facts[torch.rand(len(facts)) * count[facts.rel] < log_uniform(rng, 1000, 10_000)]
    wanted, degree = int(log_uniform(rng, 400, 8000)), degrees(facts, nodes)
    source, target = torch.cat([facts.edge_index, facts.edge_index.flip(0)], 1)
    inside = torch.zeros(nodes, dtype=torch.bool)
    inside[
        source[torch.randint(len(source), (1 + int(wanted * log_uniform(rng, 0.002, 0.05)),))]
    ] = True
    branches, liking = log_uniform(rng, 1, 20), degree ** rng.choice([0.0, 0.0, 1.0])
    for _ in range(12):
        if (room := wanted - int(inside.sum())) <= 0:
            break
        edges = (inside[source] & ~inside[target]).nonzero().view(-1)
        edges = edges[torch.rand(len(edges)) * degree[source[edges]] < branches]
        found = target[edges].unique()
        inside[found[(torch.rand(len(found)) * liking[found]).argsort(descending=True)[:room]]] = (
            True
        )
    facts = facts[inside[facts.head] & inside[facts.tail]]
    most = min(MAX_FACTS, log_uniform(rng, 1.2, 30) * int(inside.sum()))
    return facts[torch.rand(len(facts)) * len(facts) < most]


def context(facts, rng):
    """Edges such as texts, attributes and dates give. They know of the facts to predict."""
    (nodes, relations), parts = sizes(facts), []
    if rng.random() < 0.7:  # Each entity's nearest, by a blurred summary of its surroundings.
        edges = facts.with_reverse(relations)
        own, by_rel = (
            torch.randn(nodes, 32),
            log_uniform(rng, 0.2, 3) * torch.randn(2 * relations, 32),
        )
        sent = own[edges.tail] + by_rel[edges.rel]
        x = F.normalize(own.index_add(0, edges.head, sent))
        x = F.normalize(x + log_uniform(rng, 0.05, 0.3) * torch.randn_like(x))
        nearest = torch.cat([(some @ x.T).topk(13).indices[:, 1:] for some in x.split(1024)])
        for ranks in nearest.split([2, 4, 6], 1)[: rng.integers(1, 4)]:
            parts.append((torch.arange(nodes).repeat_interleave(ranks.size(1)), ranks.flatten()))
    for _ in range(rng.integers(not parts, 3)):  # Mentions, of which many are beside the point.
        said = facts[torch.rand(len(facts)) < (torch.rand(relations) * rng.random())[facts.rel]]
        is_noise = torch.rand(len(said)) < rng.uniform(0.2, 0.9)
        parts.append((said.head, said.tail[torch.randperm(len(said))].where(is_noise, said.tail)))
    if relations < 40 and rng.random() < 0.3:  # What held earlier, under a copy of each relation.
        earlier = facts[torch.rand(len(facts)) < rng.uniform(0.1, 0.7)]
        for rel in range(relations):
            head, tail = earlier[earlier.rel == rel].edge_index
            parts.append((head.repeat(2), torch.cat([tail, tail[torch.randperm(len(tail))]])))
    return Triples.cat(
        Triples(head, torch.full_like(head, relations + i), tail)
        for i, (head, tail) in enumerate(parts)
    )


def episode(graphs, rng):
    """Returns a graph, the group of each triple, and which triples are to be predicted."""
    luck, source = rng.random(), graphs[rng.integers(len(graphs))]
    facts = (
        generate(rng) if luck < GENERATED else source if luck > 1 - WHOLE else region(source, rng)
    )
    if len(facts) < MIN_TARGETS / ASKED:
        return episode(graphs, rng)
    facts = renumbered(facts)
    nodes = sizes(facts)[0]
    has_context = len(facts) <= MAX_FACTS and rng.random() < WITH_CONTEXT
    given = context(facts, rng) if has_context else facts[:0]
    group = torch.arange(len(facts))
    if rng.random() < HIDDEN_PAIRS:  # As a split does that keeps twins together.
        group = facts.pair_keys(nodes).unique(return_inverse=True)[1]
    is_asked = (torch.rand(len(facts)) < ASKED)[group]
    is_lost = torch.zeros_like(is_asked)
    if has_context and rng.random() < 0.4:  # Some entities have nothing but context.
        is_lost = (torch.rand(nodes) < 0.05)[facts.edge_index].any(0)
        is_asked |= is_lost & (
            torch.rand(len(facts)) < 1 / degrees(facts, nodes)[facts.edge_index].amin(0)
        )
        is_lost &= ~is_asked
    # An answer without any edge would stand out, so such an entity is left to be a wrong one.
    degree = degrees(Triples.cat([facts[~is_asked & ~is_lost], given]), nodes)
    is_kept = ~is_lost & (~is_asked | (degree[facts.edge_index] > 0).all(0))
    if (is_asked & is_kept).sum() < MIN_TARGETS:
        return episode(graphs, rng)
    triples = Triples.cat([facts[is_kept], given])
    group = torch.cat([group[is_kept], len(facts) + torch.arange(len(given))])
    graph = MessageGraph(triples, nodes, sizes(triples)[1])
    return graph, group, F.pad(is_asked[is_kept], (0, len(given)))
