"""The models that tests go through, since all pairs of encoder and head would take too long."""

from pyg_relkg.config.models import HEADS

WITH_ENCODER = [f"rgcn-{head}" for head in HEADS]
WITH_ENCODER += ["rgat-distmult", "rgat-conve", "compgcn-distmult", "compgcn-rescal"]
MODELS = [*HEADS, *WITH_ENCODER]
