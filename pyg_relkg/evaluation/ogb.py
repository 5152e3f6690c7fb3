"""OGB's own rule for ranks."""

from torch import Tensor

from pyg_relkg.datasets.ogb import import_ogb
from pyg_relkg.evaluation.ranking import Ranker


def official_ranker(name: str) -> Ranker:
    """Returns a ranker that asks ogb's ``Evaluator``, which gives the reciprocals of ranks."""
    evaluator = import_ogb().Evaluator(name)

    def ranker(answer: Tensor, negatives: Tensor) -> Tensor:
        found = evaluator.eval({"y_pred_pos": answer, "y_pred_neg": negatives})["mrr_list"]
        return (2 / found.cpu().double()).round() / 2

    return ranker
