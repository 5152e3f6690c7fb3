"""Writes a run folder so that it always holds a whole run, and loses no file of anyone else's.

A run's results are written in the staging folder inside the run folder, and a run that replaces
another trains there too. A finished manifest in the staging folder makes that run the folder's
run, in one step. Its files then move up, the manifest last.
"""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyg_relkg._utils import locks
from pyg_relkg._utils.files import partial_path, write_bytes
from pyg_relkg.runs.store.folder import (
    CALIBRATION,
    CHECKPOINT,
    CHECKPOINTS,
    FILES,
    GRAPH,
    LOG,
    METRICS,
    MODEL,
    PREDICTIONS,
    REPORT,
    SCRATCH,
    RunFolder,
    write_checkpoint,
    write_tensors,
)
from pyg_relkg.runs.store.manifest import (
    MANIFEST,
    Manifest,
    file_digest,
    json_bytes,
    new_manifest,
    read_manifest,
    write_manifest,
)
from pyg_relkg.training.trainer import Record, State, Weights

LOCK = ".lock"


class RunWriter(RunFolder):
    """A run folder for training. Where a replacement is unfinished, it reads as that run."""

    def __init__(self, path: str | Path, resume: bool, overwrite: bool) -> None:
        super().__init__(path)
        self.resume, self.overwrite = resume, overwrite
        self._replacing = False

    def _file(self, name: str) -> Path:
        return self.staging / name if self._replacing else super()._file(name)

    def exists(self) -> bool:
        """Whether there is a run to go on with. One that stopped before saving its data is none."""
        manifest = read_manifest(self._file(MANIFEST).parent)
        saved = self._file(GRAPH).is_file() or self._file(CHECKPOINT).is_file()
        return manifest is not None and (manifest["finished"] or saved)

    def check_free(self) -> None:
        """Refuses a place where training would destroy something, and finds the run to resume."""
        if self.resume and self.overwrite:
            raise ValueError(
                "Expected at most one of --resume and --overwrite (got both). To go on with a run "
                "that --overwrite started, pass only --resume"
            )
        if read_manifest(self.path) is None:
            self._check_empty()
        elif not (self.resume or self.overwrite):
            raise FileExistsError(
                f"{self.path} already holds a run. Choose another --out, or pass --resume to go "
                "on with it, or --overwrite to replace it"
            )
        staged = read_manifest(self.staging)
        self._replacing = staged is not None and not staged["finished"]

    def _check_empty(self) -> None:
        if (self.path / MANIFEST).exists():
            raise FileExistsError(
                f"{self.path} is not a run of relkg, or its {MANIFEST} is damaged or edited, so "
                f"nothing in it is replaced. Choose another --out, restore {MANIFEST} from a "
                "copy, or delete the folder yourself"
            )
        if self.path.exists():
            ours = {LOCK, partial_path(self.path / MANIFEST).name}
            if not self.path.is_dir() or any(f.name not in ours for f in self.path.iterdir()):
                raise FileExistsError(f"{self.path} exists and is not a run. Choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Takes the folder for this process, and completes a move that was interrupted."""
        with locks.locked(self.path, self.path / LOCK, wait=False):
            self.check_free()
            if not self._replacing:
                self._move_up()
            yield

    def begin(self, about: dict[str, Any], files: dict[str, bytes]) -> None:
        """Starts the run or its replacement, or goes on with the one that is there."""
        task = about["task"]
        results = (METRICS, CALIBRATION) if task == "link" else (METRICS,)
        self._check_replaceable([*files, LOG, MODEL, *results, *_extras(task)])
        if self.overwrite and (self.path / MANIFEST).exists():
            self._clear_staging()
            self._replacing = True
        folder = self.staging if self._replacing else self.path
        write_manifest(folder, new_manifest(about, files))
        for name, content in files.items():
            write_bytes(folder / name, content)

    def write_log(self, history: list[Record]) -> None:
        write_bytes(self._file(LOG), _log_bytes(history))

    def append_log(self, record: Record) -> None:
        with self._file(LOG).open("ab") as log:
            log.write(_log_bytes([record]))

    def save_checkpoint(self, state: State, name: str = CHECKPOINT) -> None:
        write_checkpoint(self._file(name), state)

    def finish(
        self,
        weights: Weights,
        history: list[Record],
        results: dict[str, Any],
        write_extras: Callable[[Path], None],
    ) -> None:
        """``results`` are JSON files by name. ``write_extras`` writes the files for people."""
        manifest = self.manifest()
        write_tensors(self.staging / MODEL, weights)
        write_bytes(self.staging / LOG, _log_bytes(history))
        for name, content in results.items():
            write_bytes(self.staging / name, json_bytes(content))
        write_extras(self.staging)
        for name in MODEL, LOG, *results, *_extras(manifest["task"]):
            manifest["sha256"][name] = file_digest(self.staging / name)
        write_manifest(self.staging, manifest | {"finished": True})
        self._replacing = False
        self._move_up()

    def _move_up(self) -> None:
        """Puts a finished run in its place, and clears up. It can be repeated after any step."""
        if (staged := read_manifest(self.staging)) is not None:
            waiting = [name for name in staged["sha256"] if (self.staging / name).exists()]
            self._check_replaceable(waiting)
            for name in self._own_files() - staged["sha256"].keys():
                (self.path / name).unlink()
            for name in *waiting, MANIFEST:
                (self.staging / name).replace(self.path / name)
        self._clear_staging()
        shutil.rmtree(self.path / SCRATCH, ignore_errors=True)
        for name in FILES:
            partial_path(self.path / name).unlink(missing_ok=True)

    def _clear_staging(self) -> None:
        if self.staging.exists():
            shutil.rmtree(self.staging)

    def _check_replaceable(self, names: Iterable[str]) -> None:
        own = self._own_files()
        for name in names:
            if name not in own and (self.path / name).exists():
                raise FileExistsError(
                    f"{self.path / name} was edited or is not relkg's, and the run needs that "
                    "name. Move the file away and try again, with --resume if training has begun"
                )

    def _own_files(self) -> set[str]:
        """The files beside the run folder's manifest that its run wrote."""
        if (manifest := read_manifest(self.path)) is None:
            return set()
        present = (self.path / name for name in FILES)
        return {file.name for file in present if file.is_file() and _wrote(manifest, file)}


def _extras(task: str) -> tuple[str, ...]:
    """The files for people that a finished run of this task has."""
    return (REPORT, PREDICTIONS) if task == "classify" else (REPORT,)


def _wrote(manifest: Manifest, file: Path) -> bool:
    """Whether the manifest's run wrote ``file``. An edited report or table is its editor's."""
    digests = manifest["sha256"]
    if not manifest["finished"]:
        return file.name in (*digests, LOG, *CHECKPOINTS)
    if file.name in _extras(manifest["task"]):  # Formats 1 and 2 have no digests of these.
        return file.name not in digests or digests[file.name] == file_digest(file)
    return file.name in digests


def _log_bytes(history: list[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in history).encode()
