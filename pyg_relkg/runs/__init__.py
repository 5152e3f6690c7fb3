"""A run and its job."""
