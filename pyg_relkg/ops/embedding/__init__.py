"""A training step of an embedding model."""
