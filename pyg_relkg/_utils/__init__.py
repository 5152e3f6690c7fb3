"""Text, files and processes: nothing here knows of graphs."""
