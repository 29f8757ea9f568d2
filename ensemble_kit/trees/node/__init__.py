"""The split search for deep trees: each node bins its own range of values."""
