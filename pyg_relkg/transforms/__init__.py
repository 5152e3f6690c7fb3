from pyg_relkg.transforms.relation_link_split import RelationLinkSplit

__all__ = ["RelationLinkSplit"]
