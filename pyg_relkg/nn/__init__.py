"""Layers, scoring heads, and the models made of them."""

from pyg_relkg.nn.hetero_rgcn_conv import HeteroRGCNConv
from pyg_relkg.nn.kge import RESCAL, ComplEx, DistMult, RotatE, ScoringHead, TransE, TransR
from pyg_relkg.nn.link_predictor import LinkPredictor
from pyg_relkg.nn.rgcn import RGCN
from pyg_relkg.nn.rgcn_conv import FastRGCNConv, RGCNConv

__all__ = [
    "RESCAL",
    "RGCN",
    "ComplEx",
    "DistMult",
    "FastRGCNConv",
    "HeteroRGCNConv",
    "LinkPredictor",
    "RGCNConv",
    "RotatE",
    "ScoringHead",
    "TransE",
    "TransR",
]
