"""The verb ``read_triples``."""

from typing import Any

from torch_geometric.data import HeteroData

from pyg_relkg._utils.contexts import own_context
from pyg_relkg._utils.text import say
from pyg_relkg.data.graph import SPLITS
from pyg_relkg.data.hetero import to_hetero_data
from pyg_relkg.data.io.columns import Columns
from pyg_relkg.data.read import read_graph


@own_context()
def read_triples(
    source: Any,
    *,
    columns: Columns | None = None,
    header: bool | None = None,
    sep: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    verbose: bool = True,
) -> HeteroData | tuple[HeteroData, ...]:
    """Reads facts from a file, a folder or a table.

    Args:
        source: A file of facts, gzipped or not; a folder with train, valid and test files; a
            DataFrame, array or list of rows; or PyG's ``Data`` or ``HeteroData``.
        columns: The head, relation and tail columns, by name or by number from 1. Items of the
            form ``role=column`` name any role. (default: found by their usual names)
        header: Whether the first row holds column names. (default: found from the names)
        sep: The field separator. (default: found from the first lines)
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook that has several.
        verbose: Whether to say on stderr how the data was read.

    Returns:
        One ``HeteroData``, or (train, val, test) if the data has splits.
    """
    options = {"columns": columns, "header": header, "sep": sep, "sheet": sheet}
    graph = read_graph(source, encoding=encoding, **options)
    graph.check_trainable()
    if verbose and graph.origin:
        say(graph.origin)
    if not graph.is_split:
        return to_hetero_data(graph)
    return tuple(to_hetero_data(graph, split) for split in SPLITS)
