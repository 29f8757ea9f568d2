"""Why the scores differ: one experiment a module."""
