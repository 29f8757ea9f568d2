"""Exact Shapley values for sums of trees."""
