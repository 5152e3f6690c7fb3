"""The loop, the objectives and edge hiding."""
