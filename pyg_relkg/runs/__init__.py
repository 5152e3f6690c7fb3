"""A run: its job, its folder, its answers and its report."""
