"""The files of a run folder, and their reading. ``docs/runs.md`` describes the format."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pyg_relkg._utils.files import atomic
from pyg_relkg._utils.text import warn
from pyg_relkg.config.models import CUSTOM
from pyg_relkg.config.settings import checked
from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.data.lag import Lag
from pyg_relkg.runs.store.manifest import (
    MANIFEST,
    Manifest,
    digest,
    file_digest,
    json_bytes,
    read_manifest,
)
from pyg_relkg.training.trainer import Record, State, Weights
from pyg_relkg.triples import Triples

NAMES, GRAPH = "names.json", "graph.safetensors"
MODEL, METRICS, LOG = "model.safetensors", "metrics.json", "log.jsonl"
CHECKPOINT, REPORT, PREDICTIONS = "checkpoint.safetensors", "report.html", "predictions.csv"
CALIBRATION, LAG, REHEARSAL = "calibration.json", "changes.safetensors", "rehearsal.safetensors"
CHECKPOINTS = (CHECKPOINT, REHEARSAL)
FILES = (
    *(MANIFEST, NAMES, GRAPH, LAG, MODEL, METRICS, CALIBRATION),
    *(LOG, *CHECKPOINTS, REPORT, PREDICTIONS),
)
LAG_TRIPLES = ("late", "added", "removed", "withheld")
STAGING, SCRATCH = ".relkg-next", ".partial.tensors"


def _plain(tensors: Weights) -> Weights:
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()  # safetensors refuses shared memory.
        plain[name] = tensor.clone() if address in seen else tensor
        seen.add(address)
    return plain


def write_tensors(path: Path, tensors: Weights, metadata: dict[str, str] | None = None) -> None:
    """Straight to the file: as bytes, a large table would be in memory three times."""
    # safetensors writes a private file of a random name first, which a kill would leave behind.
    scratch = path.with_name(SCRATCH)
    with atomic(path) as partial:
        scratch.mkdir(exist_ok=True)
        try:
            safetensors.torch.save_file(_plain(tensors), scratch / path.name, metadata)
            partial.touch()
            shutil.copymode(partial, scratch / path.name)
            (scratch / path.name).replace(partial)
        except safetensors.SafetensorError as error:
            raise OSError(None, str(error)) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def graph_files(graph: KnowledgeGraph, extra: dict[str, Any] | None = None) -> dict[str, bytes]:
    """The graph's two files. ``extra`` joins the names."""
    names = {key: getattr(graph, key) for key in ("entities", "relations", "symmetric", "labels")}
    if graph.feature_names:
        names["feature_names"] = graph.feature_names
    tensors = {name: graph.split(name).stack() for name in SPLITS}
    tensors |= {f"false.{split}": t.stack() for split, t in graph.false.items() if len(t) > 0}
    tensors |= {f"x.{name}": x for name, x in graph.features.items()}
    if graph.supervision is not None:
        tensors["supervision"] = graph.supervision
    if graph.benchmark:
        names["benchmark"] = graph.benchmark
        tensors |= {f"negatives.{split}": ids for split, ids in graph.negatives.items()}
    return {
        NAMES: json_bytes(names | (extra or {})),
        GRAPH: safetensors.torch.save(_plain(tensors)),
    }


def lag_files(lag: Lag) -> dict[str, bytes]:
    """The lag's file, unless it would be empty."""
    tensors = {name: getattr(lag, name).stack() for name in LAG_TRIPLES}
    tensors["untrained"] = lag.untrained
    if lag.new_relations:
        tensors["new_relations"] = torch.tensor(lag.new_relations)
    has_any = any(tensor.numel() for tensor in tensors.values())
    return {LAG: safetensors.torch.save(_plain(tensors))} if has_any else {}


def write_checkpoint(path: Path, state: State) -> None:
    parts = "weights", "optimizer", "average", "best"
    tensors = {f"{p}/{name}": t for p in parts for name, t in getattr(state, p).items()}
    history = json.dumps(state.history)
    write_tensors(path, tensors, {"history": history, "sha256": _state_digest(tensors, history)})


def _state_digest(tensors: Weights, history: str) -> str:
    total = hashlib.sha256(history.encode())
    for name in sorted(tensors):
        total.update(_raw(tensors[name]))
    return total.hexdigest()


def _raw(tensor: Tensor) -> Any:
    return tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()


class RunFolder:
    """Reads one run, and checks its files against the manifest."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))
        self.staging = self.path / STAGING

    def _file(self, name: str) -> Path:
        """Where a file is. A run that has just finished may have some in the staging folder."""
        staged = read_manifest(self.staging)
        if staged is not None and staged["finished"] and (self.staging / name).exists():
            return self.staging / name
        return self.path / name

    def exists(self) -> bool:
        return self._file(MANIFEST).is_file()

    def has_traces(self) -> bool:
        """Whether this is a run, or what is left of one, and so no folder of data."""
        own = MANIFEST, GRAPH, MODEL, *CHECKPOINTS, STAGING
        return self.path.is_dir() and any((self.path / name).exists() for name in own)

    def manifest(self) -> Manifest:
        if not self.exists():
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        if (manifest := read_manifest(self._file(MANIFEST).parent)) is not None:
            return manifest
        if self._file(GRAPH).is_file():
            raise self._damaged(MANIFEST)
        raise ValueError(f"{self.path} is not a run folder: its {MANIFEST} is not one of relkg's")

    def settings(self) -> dict[str, Any]:
        """The saved settings, in their proper types."""
        manifest = self.manifest()
        values = manifest["settings"]
        custom = {"model": values.pop("model")} if values.get("model") == CUSTOM else {}
        return checked(manifest["task"], values) | custom

    def holds(self, files: dict[str, bytes]) -> bool:
        digests = self.manifest()["sha256"]
        return all(digests.get(name) == digest(files[name]) for name in (NAMES, GRAPH))

    def _checked(self, name: str) -> Path:
        expected, file = self.manifest()["sha256"].get(name), self._file(name)
        if not file.is_file():
            raise self._damaged(name, "missing")
        if file_digest(file) != expected:
            raise self._damaged(name)
        return file

    def read(self, name: str) -> bytes:
        return self._checked(name).read_bytes()

    def calibration(self) -> dict[str, Any] | None:
        is_saved = CALIBRATION in self.manifest()["sha256"]
        return json.loads(self.read(CALIBRATION)) if is_saved else None

    def graph(self) -> tuple[KnowledgeGraph, dict[str, Any]]:
        """The graph, and whatever else was saved with its names."""
        names = json.loads(self.read(NAMES))
        mapped = safetensors.torch.load_file(self._checked(GRAPH))
        # The negatives, gigabytes that only evaluation reads, stay mapped to the file.
        negatives = {s: mapped.pop(f"negatives.{s}") for s in SPLITS if f"negatives.{s}" in mapped}
        tensors = {name: tensor.clone() for name, tensor in mapped.items()}
        graph = KnowledgeGraph(
            **{key: names.pop(key) for key in ("entities", "relations", "symmetric", "labels")},
            **{name: Triples(*tensors[name]) for name in SPLITS},  # type: ignore[arg-type]
            supervision=tensors.get("supervision"),
            feature_names=names.pop("feature_names", {}),
            first_sizes=self.manifest().get("first_sizes", []),
            benchmark=names.pop("benchmark", ""),
            negatives=negatives,
            false={s: Triples(*tensors[f"false.{s}"]) for s in SPLITS if f"false.{s}" in tensors},
        )
        graph.features = {t: tensors[f"x.{t}"] for t in graph.entities if f"x.{t}" in tensors}
        return graph, names

    def lag(self, graph: KnowledgeGraph) -> Lag:
        if LAG in self.manifest()["sha256"]:
            saved = safetensors.torch.load(self.read(LAG))
            late, added, removed, withheld = (Triples(*saved[name]) for name in LAG_TRIPLES)
            new_relations = int(saved.get("new_relations", 0))
            return Lag(late, added, removed, withheld, saved["untrained"], new_relations)
        with safetensors.safe_open(self._file(GRAPH), "pt") as file:
            if "untrained" not in file.keys():  # noqa: SIM118, as it is no dict.
                return Lag()
            is_new = file.get_tensor("untrained")  # Format 3 marks the entities, and no facts.
        theirs = graph.train[is_new[graph.train.edge_index].any(0)]
        return Lag(late=theirs, added=theirs, untrained=is_new.nonzero().view(-1))

    def results(self) -> tuple[Weights, list[Record], dict[str, Any]]:
        """The weights, history and metrics. An unfinished run gives its best weights so far."""
        if self.manifest()["finished"]:
            weights = safetensors.torch.load_file(self._checked(MODEL))
            return weights, self._history(), json.loads(self.read(METRICS))
        if (state := self.checkpoint() or self.checkpoint(REHEARSAL)) is None:
            raise ValueError(f"{self.path} is unfinished and has no weights yet. Use --resume")
        return state.weights | state.best, state.history, {}

    def _history(self) -> list[Record]:
        """The log's records. No answer depends on them, so a run opens without."""
        try:
            return [json.loads(line) for line in self.read(LOG).splitlines()]
        except (ValueError, OSError):
            message = f"{self._file(LOG)} is missing or changed, so the run's history is empty"
            warn(message)
            return []

    def checkpoint(self, name: str = CHECKPOINT) -> State | None:
        if not (path := self._file(name)).is_file():
            return None
        try:
            with safetensors.safe_open(path, "pt") as file:
                about, names = file.metadata(), file.keys()
                tensors = {key: file.get_tensor(key).clone() for key in names}
            if about["sha256"] != _state_digest(tensors, about["history"]):
                raise ValueError
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
            raise ValueError(
                f"{path} is damaged. Delete it, and --resume starts the run again"
            ) from None
        state = State(json.loads(about["history"]))
        for key, tensor in tensors.items():
            part, own_key = key.split("/", 1)
            getattr(state, part)[own_key] = tensor
        return state

    def _damaged(self, name: str, how: str = "damaged or edited") -> ValueError:
        return ValueError(f"{self._file(name)} is {how}. Restore it from a copy, or train again")
