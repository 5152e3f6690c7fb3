"""Where the names in the settings become models and optimisers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch

from pyg_relkg import nn
from pyg_relkg.config import CUSTOM, LinkSettings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.optim import RowOptimizer
from pyg_relkg.sampling import SLICE_SIZE

Factory = Callable[[int, int], nn.ScoringHead | nn.LinkPredictor]
"""Makes a user's own model from the numbers of entities and relations."""

SPARSE_FROM = 10
"""From this many entities for each triple of a batch, it pays to update only the rows touched."""

WEIGHT_COPIES = 9
"""Weights, gradient, two moments, the average, the best, a spare, and a checkpoint being saved."""


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).split(". ")[0].splitlines()[0][:100]
        raise ValueError(f"Device {name!r} is not usable here ({cause}). Try 'cpu'") from None
    return torch.zeros(1, device=name).device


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
    is_large = is_shallow and graph.num_nodes > SPARSE_FROM * settings.batch_size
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


def check_link_memory(settings: LinkSettings, graph: KnowledgeGraph, device: torch.device) -> None:
    """Sizes the model on the meta device, where nothing is allocated."""
    if settings.model == CUSTOM:
        return
    with torch.device("meta"):
        model = link_model(settings, graph)
    width, queries = model.head.entity_channels, 2 * min(settings.batch_size, len(graph.train))
    working = 12 * queries * width
    if settings.loss != "softmax":
        working += 5 * queries * settings.negatives * width
    else:
        candidates = min((settings.negatives or graph.num_nodes) + SLICE_SIZE, graph.num_nodes)
        working += 4 * -(-queries // SLICE_SIZE) * candidates * width
        if settings.p_norm == 1 or settings.moduli:
            working += 5 * queries * candidates
    if model.encoder is not None:
        rows = min(2 * len(graph.train), 2 * graph.num_relations * graph.num_nodes) // 2
        working += (settings.num_layers + 2) * (rows + 3 * graph.num_nodes) * width
    sizes = f"{graph.num_nodes:,} entities, {graph.num_relations:,} relations, width {width:,}"
    check_memory(model, working, device, sizes, "--hidden-channels, --batch-size or --negatives")


def check_memory(
    model: torch.nn.Module, working: int, device: torch.device, sizes: str, options: str
) -> None:
    """``working`` counts the floats that a step holds besides the weights."""
    parameters = sum(weight.numel() for weight in model.parameters())
    need, have = 4 * (WEIGHT_COPIES * parameters + working), _free_bytes(device)
    if need > have:
        raise MemoryError(
            f"Training needs about {need / 1e9:,.1f} GB ({parameters:,} parameters; {sizes}), "
            f"but {device} has {have / 1e9:,.1f} GB free. Lower {options}"
        )


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdecimal():  # In a container.
        return min(free, int(text))
    return free
