"""The run folder. ``docs/runs.md`` describes its format."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
import torch
from torch import Tensor

import pyg_relkg
from pyg_relkg.data.graph import SPLITS, KnowledgeGraph
from pyg_relkg.files import atomic, partial_path, write_bytes
from pyg_relkg.training import Record, State, Weights
from pyg_relkg.triples import Triples

FORMAT = 2
MANIFEST, NAMES, GRAPH = "run.json", "names.json", "graph.safetensors"
MODEL, METRICS, LOG = "model.safetensors", "metrics.json", "log.jsonl"
CHECKPOINT, REPORT, PREDICTIONS = "checkpoint.safetensors", "report.html", "predictions.csv"
FILES = (MANIFEST, NAMES, GRAPH, MODEL, METRICS, LOG, CHECKPOINT, REPORT, PREDICTIONS)
LOCK = ".lock"


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def _plain(tensors: Weights) -> Weights:
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()  # safetensors refuses shared memory.
        plain[name] = tensor.clone() if address in seen else tensor
        seen.add(address)
    return plain


def _write_tensors(path: Path, tensors: Weights, metadata: dict[str, str] | None = None) -> None:
    """Straight to the file: as bytes, a large table would be in memory three times."""
    # safetensors writes a private file of a random name first, which a kill would leave behind.
    scratch = partial_path(path.with_name("tensors"))
    with atomic(path) as partial:
        scratch.mkdir(exist_ok=True)
        try:
            safetensors.torch.save_file(_plain(tensors), scratch / path.name, metadata)
            shutil.copymode(path.with_name(MANIFEST), scratch / path.name)
            (scratch / path.name).replace(partial)
        except safetensors.SafetensorError as error:
            raise OSError(None, str(error)) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def graph_files(graph: KnowledgeGraph, extra: dict[str, Any] | None = None) -> dict[str, bytes]:
    """The graph's two files. ``extra`` joins the names."""
    names = {key: getattr(graph, key) for key in ("entities", "relations", "symmetric", "labels")}
    tensors = {name: graph.split(name).stack() for name in SPLITS}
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


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _state_digest(tensors: Weights, history: str) -> str:
    total = hashlib.sha256(history.encode())
    for name in sorted(tensors):
        total.update(_raw(tensors[name]))
    return total.hexdigest()


def _raw(tensor: Tensor) -> Any:
    return tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()


class RunFolder:
    """Reads and writes one run. The manifest is written first, and again last to finish it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    # Reading #################################################################################

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            newer = manifest["format"] > FORMAT
            whole = newer or manifest.pop("seal") == digest(_sealed(manifest))
        except (ValueError, KeyError, TypeError):
            raise self._damaged(MANIFEST) from None
        if newer:
            raise ValueError(
                f"{self.path} has run format {manifest['format']}, which is newer than this "
                f"version's {FORMAT}. Upgrade pyg_relkg to open it"
            )
        if not whole:
            raise self._damaged(MANIFEST)
        return manifest

    def _checked(self, name: str) -> Path:
        expected = self.manifest()["sha256"].get(name)
        if not (self.path / name).is_file():
            raise self._damaged(name, "missing")
        if _file_digest(self.path / name) != expected:
            raise self._damaged(name)
        return self.path / name

    def read(self, name: str) -> bytes:
        return self._checked(name).read_bytes()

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
            benchmark=names.pop("benchmark", ""),
            negatives=negatives,
        )
        graph.features = {t: tensors[f"x.{t}"] for t in graph.entities if f"x.{t}" in tensors}
        return graph, names

    def results(self) -> tuple[Weights, list[Record], dict[str, Any]]:
        """The weights, history and metrics. An unfinished run gives its best weights so far."""
        if self.manifest()["finished"]:
            history = [json.loads(line) for line in self.read(LOG).splitlines()]
            weights = safetensors.torch.load_file(self._checked(MODEL))
            return weights, history, json.loads(self.read(METRICS))
        if (state := self.checkpoint()) is None:
            raise ValueError(f"{self.path} is unfinished and has no weights yet. Use --resume")
        return state.best or state.weights, state.history, {}

    def checkpoint(self) -> State | None:
        if not (self.path / CHECKPOINT).is_file():
            return None
        try:
            with safetensors.safe_open(self.path / CHECKPOINT, "pt") as file:
                about, names = file.metadata(), file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
            if about["sha256"] != _state_digest(tensors, about["history"]):
                raise ValueError
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self.path / CHECKPOINT} is damaged. Delete it, and --resume starts the run again"
            ) from None
        state = State(json.loads(about["history"]))
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            getattr(state, part)[name] = tensor
        return state

    def _damaged(self, name: str, how: str = "damaged or edited") -> ValueError:
        return ValueError(f"{self.path / name} is {how}. Restore it from a copy, or train again")

    # Writing #################################################################################

    def check_free(self, resume: bool, overwrite: bool) -> None:
        """Refuses a place where training would destroy something."""
        if resume and overwrite:
            raise ValueError("Expected at most one of --resume and --overwrite (got both)")
        is_ours = self.exists() and b'"format"' in (self.path / MANIFEST).read_bytes()
        if self.exists() and not (is_ours or (self.path / GRAPH).is_file()):
            raise FileExistsError(f"{self.path} has a {MANIFEST} but is not a run of relkg")
        if self.exists() and not (resume or overwrite):
            raise FileExistsError(
                f"{self.path} already holds a run. Choose another --out, or pass --resume to go "
                "on with it, or --overwrite to replace it"
            )
        if self.path.exists() and not self.exists():
            ours = {LOCK, partial_path(self.path / MANIFEST).name}
            if not self.path.is_dir() or any(f.name not in ours for f in self.path.iterdir()):
                raise FileExistsError(f"{self.path} exists and is not a run. Choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees this lock when its process ends, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(f"{self.path} is in use by another run") from None
        with held:
            yield

    def begin(
        self, task: str, settings: dict[str, Any], files: dict[str, bytes], keep: bool
    ) -> None:
        """Starts the run, or with ``keep`` goes on with the one that is there."""
        # The checkpoint goes first: under the new manifest it would pass for this run's.
        for name in () if keep else (CHECKPOINT,):
            (self.path / name).unlink(missing_ok=True)
        versions = {name: version(name) for name in ("torch", "torch-geometric")}
        manifest = {
            "format": FORMAT,
            "task": task,
            "finished": False,
            "settings": settings,
            "versions": {"pyg_relkg": pyg_relkg.__version__, **versions},
            "sha256": {name: digest(content) for name, content in files.items()},
        }
        self._write_manifest(manifest)
        for name in MODEL, METRICS, REPORT, PREDICTIONS:
            (self.path / name).unlink(missing_ok=True)
        for name, content in files.items():
            write_bytes(self.path / name, content)

    def holds(self, files: dict[str, bytes]) -> bool:
        digests = self.manifest()["sha256"]
        return all(digests.get(name) == digest(content) for name, content in files.items())

    def write_log(self, history: list[Record]) -> None:
        write_bytes(self.path / LOG, _log_bytes(history))

    def append_log(self, record: Record) -> None:
        with (self.path / LOG).open("ab") as log:
            log.write(_log_bytes([record]))

    def save_checkpoint(self, state: State) -> None:
        parts = "weights", "optimizer", "average", "best"
        tensors = {f"{p}/{name}": t for p in parts for name, t in getattr(state, p).items()}
        history = json.dumps(state.history)
        about = {"history": history, "sha256": _state_digest(tensors, history)}
        _write_tensors(self.path / CHECKPOINT, tensors, about)

    def finish(self, weights: Weights, history: list[Record], metrics: dict[str, Any]) -> None:
        manifest = self.manifest()
        _write_tensors(self.path / MODEL, weights)
        self.write_log(history)
        write_bytes(self.path / METRICS, json_bytes(metrics))
        manifest["sha256"] |= {n: _file_digest(self.path / n) for n in (MODEL, LOG, METRICS)}
        self._write_manifest(manifest | {"finished": True})
        for leftover in [self.path / CHECKPOINT, *(partial_path(self.path / f) for f in FILES)]:
            leftover.unlink(missing_ok=True)

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        write_bytes(
            self.path / MANIFEST, json_bytes(manifest | {"seal": digest(_sealed(manifest))})
        )


def _sealed(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest, sort_keys=True).encode()


def _log_bytes(history: list[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in history).encode()
