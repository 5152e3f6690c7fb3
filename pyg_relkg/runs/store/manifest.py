"""``run.json``, whose seal proves that this library wrote it and that nobody changed it."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyg_relkg
from pyg_relkg._utils.files import write_bytes

FORMAT = 4
MANIFEST = "run.json"
Manifest = dict[str, Any]


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def new_manifest(about: dict[str, Any], files: dict[str, bytes]) -> Manifest:
    """The manifest of an unfinished run, with what it says ``about`` itself and its data files."""
    versions = {name: version(name) for name in ("torch", "torch-geometric")}
    return {
        "format": FORMAT,
        **about,
        "finished": False,
        "versions": {"pyg_relkg": pyg_relkg.__version__, **versions},
        "sha256": {name: digest(content) for name, content in files.items()},
    }


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_bytes(folder / MANIFEST, json_bytes(manifest | {"seal": _seal(manifest)}))


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, or ``None`` if it is missing, damaged or another program's."""
    if not (folder / MANIFEST).is_file():
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if "pyg_relkg" not in manifest["versions"]:
            return None
        newer = manifest["format"] > FORMAT  # Its seal may be of another kind.
    except (ValueError, KeyError, TypeError):
        return None
    if newer:
        raise ValueError(
            f"{folder} has run format {manifest['format']}, which is newer than this "
            f"version's {FORMAT}. Upgrade pyg_relkg to open it"
        )
    seal = manifest.pop("seal", None)
    return manifest if seal == _seal(manifest) else None


def _seal(manifest: Manifest) -> str:
    return digest(json.dumps(manifest, sort_keys=True).encode())
