"""The analyses of a comparison, one in each module. `methods.py` offers them on `Comparison`."""
