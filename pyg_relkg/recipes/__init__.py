"""From settings to a model and its training."""
