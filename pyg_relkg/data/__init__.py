"""Names, files and ``HeteroData``, and their flattening to ids."""

from pyg_relkg.data.graph import KnowledgeGraph

__all__ = ["KnowledgeGraph"]
