"""The predictor, and a file for each question that it answers."""
