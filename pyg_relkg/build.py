"""Where the names in the settings become models and optimisers."""

import os
import socket
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from pyg_relkg import nn
from pyg_relkg.config import CUSTOM, ClassifySettings, LinkSettings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.distributed import ALONE, World
from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn.entity_classifier import EntityClassifier
from pyg_relkg.optim import RowOptimizer

Factory = Callable[[int, int], nn.ScoringHead | nn.LinkPredictor]
"""Makes a user's own model from the numbers of entities and relations."""

SPARSE_FROM = 10
"""From this many entities for each triple of a batch, it pays to update only the rows touched."""


def pick_device(name: str, world: World = ALONE) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and world.size > 1:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    elif name.startswith("cuda:") and world.size > 1:
        places = world.gather((socket.gethostname(), name))
        if len(set(places)) < world.size:
            raise ValueError(f"Expected a GPU for each process (got {name} twice). Pass 'cuda'")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).split(". ")[0].splitlines()[0][:100]
        raise ValueError(f"Device {name!r} is not usable here ({cause}). Try 'cpu'") from None
    device = torch.zeros(1, device=name).device
    if device.type == "cuda" and world.size > 1:
        torch.cuda.set_device(device)  # NCCL would put every rank's buffers on the first.
    return device


def link_model(
    settings: LinkSettings, graph: KnowledgeGraph, factory: Factory | None = None
) -> nn.LinkPredictor:
    if settings.model == CUSTOM:
        if factory is None:
            raise ValueError("A custom model needs its factory: in Python, pass it as model=...")
        made = factory(graph.num_nodes, graph.num_relations)
        return made if isinstance(made, nn.LinkPredictor) else nn.LinkPredictor(made)
    head = _head(settings, graph)
    is_shallow = not settings.model.startswith("rgcn-")
    takes_rows = is_shallow or settings.num_neighbors != 0
    is_large = takes_rows and graph.num_nodes > SPARSE_FROM * settings.batch_size
    for name, table in head.named_children():
        if isinstance(table, torch.nn.Embedding):  # Each slice looks up a few projections.
            table.sparse = name == "proj_emb" or (name.startswith("node") and is_large)
    if is_shallow:
        return nn.LinkPredictor(head)
    encoder = nn.RGCN(
        head.entity_channels,
        head.entity_channels,
        settings.num_layers,
        2 * graph.num_relations,
        dropout=settings.encoder_dropout,
        edge_dropout=settings.edge_dropout,
        residual=settings.residual,
        num_bases=settings.num_bases or None,
        num_blocks=settings.num_blocks or None,
    )
    for conv in encoder.convs:
        conv.get_parameter("weight").data.mul_(settings.encoder_init_scale)
    features = {graph.starts[name]: x for name, x in graph.features.items()}
    return nn.LinkPredictor(head, encoder, features)


def _head(settings: LinkSettings, graph: KnowledgeGraph) -> nn.ScoringHead:
    heads: dict[str, tuple[type[nn.ScoringHead], tuple[str, ...]]] = {
        "transe": (nn.TransE, ("p_norm", "normalize")),
        "transr": (nn.TransR, ("p_norm", "relation_channels")),
        "distmult": (nn.DistMult, ()),
        "complex": (nn.ComplEx, ()),
        "rotate": (nn.RotatE, ("moduli",)),
        "rescal": (nn.RESCAL, ()),
    }
    cls, options = heads[settings.model.removeprefix("rgcn-")]
    names = ("hidden_channels", "learn_reverse", *options)
    head = cls(graph.num_nodes, graph.num_relations, **{n: getattr(settings, n) for n in names})
    scales = {"node": settings.init_scale, "rel": settings.relation_init_scale}
    for name, weight in head.named_parameters():
        if scale := scales.get(name.split("_")[0]):
            torch.nn.init.normal_(weight, std=scale)
    return head


def link_optimizer(settings: LinkSettings, model: nn.LinkPredictor) -> torch.optim.Optimizer:
    matrices = {"rescal": "head.rel_emb.", "transr": "head.proj_emb."}
    groups: list[dict[str, Any]] = []
    for name, weight in model.named_parameters():
        lr = 0.0 if name.startswith("head.") else settings.encoder_lr
        if name.startswith(matrices.get(settings.model.removeprefix("rgcn-"), ())):
            lr = settings.matrix_lr
        groups.append({"params": [weight], "lr": lr or settings.lr})
    return RowOptimizer(groups, settings.optimizer, settings.lr)


def classifier_model(
    settings: ClassifySettings,
    graph: KnowledgeGraph,
    sampler: NeighborSampler,
    labelled: Tensor,
    num_classes: int,
    sketch: bool = False,
) -> EntityClassifier:
    """A ``sketch`` is on the meta device, where weights take no memory."""
    trained = torch.arange(graph.num_nodes)
    if not settings.embedding_channels:
        trained = sampler(labelled, [-1] * settings.num_layers).nodes.cpu()
    widths = [*[settings.hidden_channels] * (settings.num_layers - 1), num_classes]
    features = {graph.starts[name]: x for name, x in graph.features.items()}
    options = settings.num_bases or None, features, settings.embedding_channels
    with torch.device("meta") if sketch else nullcontext():
        return EntityClassifier(trained, graph.num_nodes, 2 * graph.num_relations, widths, *options)
