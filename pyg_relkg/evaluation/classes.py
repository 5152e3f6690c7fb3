"""Metrics of a classifier."""

from collections.abc import Sequence

import pandas as pd


def class_metrics(true: Sequence[str], predicted: Sequence[str]) -> pd.DataFrame:
    """Precision, recall and F1 of each class that is true or predicted somewhere."""
    frame = pd.DataFrame({"true": true, "predicted": predicted})
    right = frame["true"][frame["true"] == frame["predicted"]]
    counts = frame.assign(right=right).apply(lambda column: column.value_counts()).fillna(0)
    scores = {
        "examples": counts["true"].astype(int),
        "precision": counts["right"] / counts["predicted"],
        "recall": counts["right"] / counts["true"],
        "f1": 2 * counts["right"] / (counts["true"] + counts["predicted"]),
    }
    return pd.DataFrame(scores).rename_axis("label")
