"""The labelled entities that a classifier learns from and is tested on."""

import numpy as np
import pandas as pd

from pyg_relkg._utils.text import note_lookalikes, warn
from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.vocabulary import Vocabulary

Examples = dict[str, list[tuple[int, str]]]
"""Entity ids with their classes, for ``"train"``, ``"test"`` and perhaps ``"val"``."""


def given_examples(
    graph: KnowledgeGraph, labels: pd.DataFrame, test: pd.DataFrame | None = None
) -> Examples:
    """Returns the examples of tables with columns entity and label, and perhaps type and split."""
    vocabulary = Vocabulary(graph)
    examples: Examples = {split: [] for split in SPLITS}
    for table in labels, *([] if test is None else [test.assign(split="test")]):
        for row in table.to_dict("records"):
            entity = vocabulary.entity(row["entity"], row.get("type"))
            examples[row.get("split", "train")].append((entity, row["label"]))
    train, val, held_out = (sorted(examples[split]) for split in SPLITS)

    if both := sorted(dict(train).keys() & dict(held_out).keys()):
        raise ValueError(
            f"Expected different entities in the training and the test labels (got {len(both):,} "
            f"in both, such as {graph.names[both[0]]!r})"
        )
    classes, tested = ({label for _, label in part} for part in (train, val + held_out))
    if len(classes) < 2:
        raise ValueError(f"Expected at least two classes to train on (got {sorted(classes)})")
    note_lookalikes("classes", sorted(classes | tested))
    if unseen := sorted(tested - classes):
        warn(f"No training label is {unseen[:5]}: those tests must fail")
    return {"train": train, "test": held_out} | ({"val": val} if val else {})


def all_for_training(examples: Examples) -> Examples:
    return {"train": sorted(example for part in examples.values() for example in part), "test": []}


def with_test_examples(examples: Examples, ratio: float, seed: int) -> Examples:
    """Holds out ``ratio`` of each class, and never a class's last example."""
    train = examples["train"]
    frame = pd.DataFrame(train, columns=["entity", "label"])
    by_class = frame.sample(frac=1, random_state=np.random.default_rng(seed)).groupby("label")
    size = by_class["entity"].transform("size")
    is_held = (by_class.cumcount() < np.minimum((size * ratio).round(), size - 1)).sort_index()
    return examples | {
        "train": [example for example, held in zip(train, is_held, strict=True) if not held],
        "test": [example for example, held in zip(train, is_held, strict=True) if held],
    }
