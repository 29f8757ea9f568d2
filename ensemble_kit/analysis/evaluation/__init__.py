"""Fits every model on the same folds, scores it, and tests whether the best one really leads."""
