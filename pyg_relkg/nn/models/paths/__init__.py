"""The path model."""
