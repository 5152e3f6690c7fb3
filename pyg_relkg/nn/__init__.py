"""Layers, scoring heads, and the models made of them."""

from pyg_relkg.nn.conv.hetero_rgcn_conv import HeteroRGCNConv
from pyg_relkg.nn.conv.rgcn_conv import FastRGCNConv, RGCNConv
from pyg_relkg.nn.kge import RESCAL, ComplEx, DistMult, RotatE, ScoringHead, TransE, TransR
from pyg_relkg.nn.models.base import Binding, LinkModel
from pyg_relkg.nn.models.link_predictor import LinkPredictor
from pyg_relkg.nn.models.mixture import Mixture
from pyg_relkg.nn.models.path_net import PathNet
from pyg_relkg.nn.models.rgcn import RGCN
from pyg_relkg.nn.models.stack import RelationalGNN

__all__ = [
    "RESCAL",
    "RGCN",
    "Binding",
    "ComplEx",
    "DistMult",
    "FastRGCNConv",
    "HeteroRGCNConv",
    "LinkModel",
    "LinkPredictor",
    "Mixture",
    "PathNet",
    "RGCNConv",
    "RelationalGNN",
    "RotatE",
    "ScoringHead",
    "TransE",
    "TransR",
]
