"""Ranks, metrics and top answers, for any scoring callable."""

from pyg_relkg.evaluation.ranking import metrics, metrics_by, rank_triples
from pyg_relkg.evaluation.scoring import Scorer

__all__ = ["Scorer", "metrics", "metrics_by", "rank_triples"]
