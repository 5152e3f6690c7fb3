"""A step of an embedding model."""
