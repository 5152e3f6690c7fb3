"""The message that says how data was read."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.io.facts import Rows
from pyg_relkg.data.io.grid import IN_MEMORY

MAX_LISTED = 40


def summary(
    tables: Sequence[Rows], graph: KnowledgeGraph, folder: Path | None, other_files: list[str]
) -> str:
    """Names the files, the column of each role, an example fact, and all that was not used."""
    by_columns = defaultdict(list)
    for table in tables:
        is_inside = folder is not None and Path(table.source) != folder
        name = Path(table.source).name if is_inside else table.source
        by_columns[table.columns].append(name.lower() if name in IN_MEMORY else name)
    parts = [f"{listed(names)} ({columns})" for columns, names in by_columns.items()]
    text = f"Read {'; '.join(parts)}"
    if folder is not None and Path(tables[0].source) != folder:
        text += f" in {folder}"

    first = tables[0]
    row = 0 if first.is_true is None else int(first.is_true.argmax())
    fact = ", ".join(shortened(name) for name in first.frame.iloc[row, :3])
    text += f". One fact is ({fact})"
    if false := sum(map(len, graph.false.values())):
        text += f". {false:,} triples are marked false, and are kept apart"
    columns = [title for table in tables for title in table.unused]
    return text + not_used(columns=columns, files=other_files)


def not_used(**kinds: list[str]) -> str:
    """The message's last sentence, if anything was left out."""
    parts = [f"{kind} {listed(names)}" for kind, names in kinds.items() if names]
    return f". Not used: {'; '.join(parts)}" if parts else ""


def listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


def shortened(name: str) -> str:
    return name if len(name) <= 80 else f"{name[:77]}..."
