"""Entity classification by name."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg import report
from pyg_relkg.build import classifier_model
from pyg_relkg.config import ClassifySettings
from pyg_relkg.data import KnowledgeGraph
from pyg_relkg.export import write_embeddings
from pyg_relkg.files import write_table
from pyg_relkg.jobs import BaseRun
from pyg_relkg.label_objective import LabelObjective
from pyg_relkg.neighbors import NeighborSampler
from pyg_relkg.nn.entity_classifier import EntityClassifier
from pyg_relkg.optim import RowOptimizer
from pyg_relkg.storage import PREDICTIONS, REPORT, graph_files
from pyg_relkg.training import Schedule, Trainer
from pyg_relkg.vocabulary import Vocabulary

Examples = dict[str, list[tuple[int, str]]]
"""For ``"train"`` and ``"test"``: entity ids with their classes."""


def split_examples(examples: list[tuple[int, str]], ratio: float, seed: int) -> Examples:
    """Holds out ``ratio`` of each class, and never a class's last example."""
    frame = pd.DataFrame(examples).sample(frac=1, random_state=np.random.default_rng(seed))
    by_class = frame.groupby(1)
    size = by_class[0].transform("size")
    held = (by_class.cumcount() < np.minimum((size * ratio).round(), size - 1)).sort_index()
    return {
        "train": [example for example, out in zip(examples, held, strict=True) if not out],
        "test": [example for example, out in zip(examples, held, strict=True) if out],
    }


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


class ClassifierRun(BaseRun):
    """What :func:`pyg_relkg.classify` gives, and :func:`pyg_relkg.load` for its folder."""

    task, monitor = "classify", "accuracy"
    settings: ClassifySettings
    model: EntityClassifier

    def __init__(
        self,
        graph: KnowledgeGraph,
        settings: ClassifySettings,
        examples: Examples,
        device: torch.device,
    ) -> None:
        self.examples, self.vocabulary = examples, Vocabulary(graph)
        self.classes = sorted({label for _, label in examples["train"]})
        self._sampler = NeighborSampler(
            graph.facts.to(device), graph.num_nodes, graph.num_relations
        )
        ids = self._ids("train").to(device)
        model = classifier_model(settings, graph, self._sampler, ids, len(self.classes))
        super().__init__(graph, settings, model.to(device))

    def evaluate(self, split: str = "test") -> dict[str, Any]:
        """Accuracy and macro-F1."""
        scores = self._class_metrics(split)
        total = int(scores["examples"].sum())
        accuracy = float((scores["recall"] * scores["examples"]).sum() / total)
        return {"accuracy": accuracy, "macro_f1": float(scores["f1"].mean()), "examples": total}

    def predict(self, entities: Iterable[str] | str | None = None) -> pd.DataFrame:
        """A label and its probability for these entities, or for each unlabelled one.

        In a typed graph, the default and a name that types share cover the types that have labels.
        """
        labelled = torch.cat([self._ids(split) for split in self.examples])
        wanted = torch.isin(self.graph.node_type, self.graph.node_type[labelled])
        if entities is None:
            ids = wanted.index_fill(0, labelled, False).nonzero().view(-1)
        else:
            names = [entities] if isinstance(entities, str) else entities
            matches = map(self.vocabulary.matches, names)
            picked = [i for each in matches for i in [j for j in each if wanted[j]] or each]
            ids = torch.tensor(picked, dtype=torch.long)
        return self._predict(ids)

    def export(self, path: str | Path, relations: bool = False, overwrite: bool = False) -> None:
        """Writes each entity's logits, in the order of ``classes``."""
        if relations:
            raise ValueError("A classifier has no relation vectors")
        ids = torch.arange(self.graph.num_nodes)
        names = self.vocabulary.describe("entity", ids)
        write_embeddings(path, names, self._logits(ids).numpy(), overwrite)

    def _ids(self, split: str) -> Tensor:
        return torch.tensor([entity for entity, _ in self.examples[split]], dtype=torch.long)

    def _logits(self, ids: Tensor) -> Tensor:
        return self.model.inference(self._sampler, ids.to(self.device)).cpu()

    def _predict(self, ids: Tensor) -> pd.DataFrame:
        def best(logits: Tensor) -> Tensor:  # All entities' logits might not fit.
            return torch.stack([each.to(logits) for each in logits.softmax(1).max(1)], dim=1)

        probability, index = self.model.inference(self._sampler, ids.to(self.device), best).cpu().T
        labels = np.array(self.classes, dtype=object)[index.long().numpy()]
        frame = pd.DataFrame(self.vocabulary.describe("entity", ids))
        return frame.assign(label=labels, probability=probability.numpy())

    def _class_metrics(self, split: str) -> pd.DataFrame:
        if not self.examples.get(split):
            raise ValueError(f"This run has no {split} labels: none were held out")
        predicted = self._predict(self._ids(split))["label"].tolist()
        return class_metrics([label for _, label in self.examples[split]], predicted)

    def trainer(self) -> Trainer:
        index = {label: i for i, label in enumerate(self.classes)}
        y = torch.tensor([index[label] for _, label in self.examples["train"]], device=self.device)
        first = list(self.model.convs[0].parameters())
        rest = [p for p in self.model.parameters() if not any(p is q for q in first)]
        groups: list[dict[str, Any]] = [
            {"params": first, "weight_decay": self.settings.weight_decay},
            {"params": rest},
        ]
        settings, ids = self.settings, self._ids("train").to(self.device)
        optimizer = RowOptimizer(groups, "adam", settings.lr)
        schedule = Schedule(settings.epochs, settings.minutes, seed=settings.seed)
        objective = LabelObjective(
            self.model,
            self._sampler,
            ids,
            y,
            settings.batch_size,
            settings.num_neighbors,
            self.world,
        )
        return Trainer(self.model, optimizer, objective, schedule, None, self.monitor, self.world)

    def measure(self) -> dict[str, Any]:
        return {
            split: self.evaluate(split) for split in ("val", "test") if self.examples.get(split)
        }

    def data_files(self) -> dict[str, bytes]:
        return graph_files(self.graph, {"examples": self.examples})

    def write_extras(self, folder: Path) -> None:
        write_table(predictions := self.predict(), folder / PREDICTIONS)
        tables = {"Sample predictions": predictions.nlargest(20, "probability")}
        if self.examples["test"]:
            tables = {"Test metrics by class": self._class_metrics("test").reset_index(), **tables}
        logits = self._logits(report.map_sample(self.graph.num_nodes))
        groups = np.array([f"predicted {c}" for c in self.classes], dtype=object)[
            logits.argmax(1).numpy()
        ]
        report.write(folder / REPORT, self, "R-GCN classifier", tables, logits, groups)
