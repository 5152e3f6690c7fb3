"""Stacks of relational layers."""
