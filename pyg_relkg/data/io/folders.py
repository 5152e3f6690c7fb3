"""What the files of a folder hold, going by their names."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.io.formats import ARCHIVES, PARQUET, TABLES, parquet_files, suffix
from pyg_relkg.data.io.marks import SPLIT_WORDS
from pyg_relkg.data.io.openke import NAME_FILES, is_openke
from pyg_relkg.data.io.rdf import SYNTAXES

SUFFIXES = (*TABLES, *SYNTAXES, *ARCHIVES)
FALSE_WORDS = {"neg", "negs", "negative", "negatives", "false", "fake", "corrupted"}


class Source(NamedTuple):
    """A table, and what its name says about its rows."""

    table: object
    split: str | None = None
    is_false: bool = False


def name_words(path: Path) -> list[str]:
    """``["neg", "train", "edges"]`` for ``negTrain_edges.tsv``."""
    stem = path.name
    if suffix(path) in SUFFIXES:
        stem = re.sub(r"(?i)(\.\w+)?(\.gz)?$", "", stem, count=1)
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", stem)]


def split_of(path: Path) -> str | None:
    splits = {SPLIT_WORDS[word] for word in name_words(path) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def holds_negatives(path: Path) -> bool:
    """True for ``test_negatives.txt`` and ``negatives.csv``, but not ``gram_negative.csv``."""
    words = set(name_words(path))
    if not words & FALSE_WORDS:
        return False
    return split_of(path) is not None or words <= {*FALSE_WORDS, "edges", "triples", "facts"}


def has_splits(folder: Path) -> bool:
    return any(split_of(path) == "train" for path in _tables(folder))


def folder_sources(folder: Path) -> tuple[list[Source], list[str]]:
    """Returns the tables to read, and the names of the folder's other files."""
    tables = _tables(folder)
    if not has_splits(folder) and _are_shards(parquet_files(folder)):
        return [Source(folder)], _others(folder, parquet_files(folder))
    candidates = defaultdict(list)
    for path in tables:
        if split_of(path) is not None or holds_negatives(path):
            candidates[split_of(path) or "train", holds_negatives(path)].append(path)
    sources = [
        Source(path, split, is_false)
        for is_false in (False, True)
        for split in SPLITS
        for path in _chosen(candidates[split, is_false], tables, f"{split} file in {folder}")
    ]
    # Some benchmarks keep most of their training triples in facts.txt.
    if facts := [path for path in tables if name_words(path) == ["facts"]]:
        sources[:0] = [Source(path, "train") for path in _chosen(facts, tables, "file of facts")]
    if not any(source.split == "train" and not source.is_false for source in sources):
        raise ValueError(f"Expected train, valid and test files in {folder} (got no train file)")
    used = [Path(str(source.table)) for source in sources]
    if any(map(is_openke, used)):
        used += [folder / name for name in NAME_FILES]
    return sources, _others(folder, used)


def _tables(folder: Path) -> list[Path]:
    """Archives are among them, so that a packed split is refused and not passed over."""
    tables = [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith((".", "~$")) and "=" not in path.name
        if (parquet_files(path) if path.is_dir() else _is_table(path))
    ]
    # OpenKE's other files hold ids in its own order, which would be misread.
    trains = [path for path in tables if split_of(path) == "train" and not holds_negatives(path)]
    return list(filter(is_openke, tables)) if trains and all(map(is_openke, trains)) else tables


def _is_table(path: Path) -> bool:
    return suffix(path) in SUFFIXES or suffix(path)[1:] in SPLIT_WORDS


def _chosen(fitting: list[Path], tables: list[Path], wanted: str) -> list[Path]:
    """Of several files for one split, the one whose name is like those of the other splits."""
    if len(fitting) < 2 or _are_shards(fitting):
        return fitting

    def pattern(path: Path) -> str:
        return re.sub("|".join(sorted(SPLIT_WORDS, reverse=True)), "*", path.name.lower())

    def merit(path: Path) -> tuple[int, bool]:
        siblings = {split_of(other) for other in tables if pattern(other) == pattern(path)}
        return len(siblings), path.name.lower().split(".")[0] in SPLIT_WORDS

    best = [path for path in fitting if merit(path) == max(map(merit, fitting))]
    if len(best) > 1:
        raise ValueError(
            f"Expected one {wanted} (got {[path.name for path in best]}). Move the others away, "
            "or join them"
        )
    return best


def _are_shards(paths: list[Path]) -> bool:
    """Whether these are the parts of one Parquet table: their names differ only in numbers."""
    names = {re.sub(r"[0-9a-f-]{8,}|\d+", "", path.name) for path in paths}
    return len(names) == 1 and all(path.suffix.lower() in PARQUET for path in paths)


def _others(folder: Path, used: list[Path]) -> list[str]:
    tops = {path.relative_to(folder).parts[0] for path in used}
    return [
        p.name for p in sorted(folder.iterdir()) if p.name not in tops and p.name[0] not in "._"
    ]
