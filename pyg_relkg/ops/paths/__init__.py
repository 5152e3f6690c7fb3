"""A hop of the path model."""
