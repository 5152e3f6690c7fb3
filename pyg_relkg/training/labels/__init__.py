"""A step of a classifier, and the choice of its weights."""
