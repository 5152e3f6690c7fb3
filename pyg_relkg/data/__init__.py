"""Names, files and ``HeteroData``, and their flattening to ids."""

from pyg_relkg.data.graph import KnowledgeGraph
from pyg_relkg.data.hetero import to_relational
from pyg_relkg.data.read import read_triples

__all__ = ["KnowledgeGraph", "read_triples", "to_relational"]
