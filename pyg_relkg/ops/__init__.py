"""Tensors in, tensors out."""

import hashlib
from pathlib import Path


def source_version() -> str | None:
    """A digest of all that kernels are made of, or ``None`` if that has changed since import."""
    return _IMPORTED if _digest() == _IMPORTED else None


def _digest() -> str:
    files = sorted(Path(__file__).parent.rglob("[a-z]*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


_IMPORTED = _digest()
