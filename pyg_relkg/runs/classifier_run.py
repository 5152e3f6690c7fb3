"""Entity classification by name."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.files import write_table
from pyg_relkg.data.examples import Examples
from pyg_relkg.data.io.export import write_embeddings
from pyg_relkg.evaluation.classes import class_metrics
from pyg_relkg.recipes.classifier import Classifier, ClassifierRecipe
from pyg_relkg.runs.base import Run
from pyg_relkg.runs.report import page
from pyg_relkg.runs.store.folder import PREDICTIONS, REPORT, graph_files


class ClassifierRun(Run):
    """A trained classifier, as :func:`pyg_relkg.classify` and :func:`pyg_relkg.load` return it."""

    task = "classify"
    recipe: ClassifierRecipe
    model: Classifier

    @property
    def classes(self) -> list[str]:
        """The labels that the model can give, in the order of its logits."""
        return self.recipe.classes

    @property
    def examples(self) -> Examples:
        """The labelled entities of each split, as ids with their classes."""
        return self.recipe.examples

    @own_context()
    def evaluate(self, split: str = "test") -> dict[str, Any]:
        """Returns accuracy, macro-F1 and the number of examples."""
        scores = self._class_metrics(split)
        total = int(scores["examples"].sum())
        accuracy = float((scores["recall"] * scores["examples"]).sum() / total)
        return {"accuracy": accuracy, "macro_f1": float(scores["f1"].mean()), "examples": total}

    @own_context()
    def predict(self, entities: Iterable[str] | str | None = None) -> pd.DataFrame:
        """Returns a label and its probability for these entities, or for each unlabelled one.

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

    @own_context()
    def export(self, path: str | Path, relations: bool = False, overwrite: bool = False) -> None:
        """Writes each entity's logits, in the order of ``classes``."""
        if relations:
            raise ValueError("A classifier has no relation vectors")
        ids = torch.arange(self.graph.num_nodes)
        names = self.vocabulary.describe("entity", ids)
        write_embeddings(path, names, self._logits(ids).numpy(), overwrite)

    def _ids(self, split: str) -> Tensor:
        return torch.tensor([entity for entity, _ in self.examples[split]], dtype=torch.long)

    def _logits(self, ids: Tensor, *finish: Callable[[Tensor], Tensor]) -> Tensor:
        sampler = self.recipe.sampler(self.device)
        return self.model.exact_logits(sampler, ids.to(self.device), *finish).cpu()

    def _predict(self, ids: Tensor) -> pd.DataFrame:
        def best(logits: Tensor) -> Tensor:  # All entities' logits might not fit.
            return torch.stack([each.to(logits) for each in logits.softmax(1).max(1)], dim=1)

        probability, index = self._logits(ids, best).T
        labels = np.array(self.classes, dtype=object)[index.long().numpy()]
        frame = pd.DataFrame(self.vocabulary.describe("entity", ids))
        return frame.assign(label=labels, probability=probability.numpy())

    def _class_metrics(self, split: str) -> pd.DataFrame:
        if not self.examples.get(split):
            raise ValueError(f"This run has no {split} labels: none were held out")
        predicted = self._predict(self._ids(split))["label"].tolist()
        return class_metrics([label for _, label in self.examples[split]], predicted)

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
        logits = self._logits(page.map_sample(self.graph.num_nodes))
        names = np.array([f"predicted {label}" for label in self.classes], dtype=object)
        groups = names[logits.argmax(1).numpy()]
        page.write(folder / REPORT, self, "R-GCN classifier", tables, (logits, groups))
