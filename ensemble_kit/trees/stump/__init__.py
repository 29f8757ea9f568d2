"""The exact search for the best single split."""
