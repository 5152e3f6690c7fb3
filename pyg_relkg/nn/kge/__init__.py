from pyg_relkg.nn.kge.base import ScoringHead
from pyg_relkg.nn.kge.complex import ComplEx
from pyg_relkg.nn.kge.conve import ConvE
from pyg_relkg.nn.kge.distmult import DistMult
from pyg_relkg.nn.kge.pairre import PairRE
from pyg_relkg.nn.kge.rescal import RESCAL
from pyg_relkg.nn.kge.rotate import RotatE
from pyg_relkg.nn.kge.transe import TransE
from pyg_relkg.nn.kge.transr import TransR
from pyg_relkg.nn.kge.tucker import TuckER

__all__ = [
    "RESCAL",
    "ComplEx",
    "ConvE",
    "DistMult",
    "PairRE",
    "RotatE",
    "ScoringHead",
    "TransE",
    "TransR",
    "TuckER",
]
