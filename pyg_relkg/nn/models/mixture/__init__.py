"""A path model and an embedding model as one."""
