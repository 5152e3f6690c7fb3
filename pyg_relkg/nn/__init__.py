"""Layers, scoring heads, and the models made of them."""

from pyg_relkg.nn.conv.compgcn_conv import CompGCNConv
from pyg_relkg.nn.conv.hetero_rgcn_conv import HeteroRGCNConv
from pyg_relkg.nn.conv.rgat_conv import RGATConv
from pyg_relkg.nn.conv.rgcn_conv import FastRGCNConv, RGCNConv
from pyg_relkg.nn.kge import (
    RESCAL,
    ComplEx,
    ConvE,
    DistMult,
    PairRE,
    RotatE,
    ScoringHead,
    TransE,
    TransR,
    TuckER,
)
from pyg_relkg.nn.models.base import Binding, LinkModel
from pyg_relkg.nn.models.encoders.compgcn import CompGCN
from pyg_relkg.nn.models.encoders.rgat import RGAT
from pyg_relkg.nn.models.encoders.rgcn import RGCN
from pyg_relkg.nn.models.encoders.stack import RelationalGNN
from pyg_relkg.nn.models.link_predictor import LinkPredictor
from pyg_relkg.nn.models.mixture.model import Mixture
from pyg_relkg.nn.models.paths.counting import RelationCounts, count_relations
from pyg_relkg.nn.models.paths.net import PathNet

__all__ = [
    "RESCAL",
    "RGAT",
    "RGCN",
    "Binding",
    "CompGCN",
    "CompGCNConv",
    "ComplEx",
    "ConvE",
    "DistMult",
    "FastRGCNConv",
    "HeteroRGCNConv",
    "LinkModel",
    "LinkPredictor",
    "Mixture",
    "PairRE",
    "PathNet",
    "RGATConv",
    "RGCNConv",
    "RelationCounts",
    "RelationalGNN",
    "RotatE",
    "ScoringHead",
    "TransE",
    "TransR",
    "TuckER",
    "count_relations",
]
