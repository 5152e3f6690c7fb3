"""A step of the path model."""
