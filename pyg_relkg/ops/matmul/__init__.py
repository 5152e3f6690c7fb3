"""Many matrix products at once."""
