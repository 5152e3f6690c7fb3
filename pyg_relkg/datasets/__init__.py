from pyg_relkg.datasets.benchmarks import WN18RR, FB15k237
from pyg_relkg.datasets.family import Family
from pyg_relkg.datasets.grail import GraIL
from pyg_relkg.datasets.ogb import OGBLBioKG, OGBLWikiKG2

__all__ = ["WN18RR", "FB15k237", "Family", "GraIL", "OGBLBioKG", "OGBLWikiKG2"]
