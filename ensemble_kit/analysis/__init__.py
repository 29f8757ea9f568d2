"""Compares models and explains the result.

comparison.py   `compare` and `Comparison`: all that a user calls
explanations.py the analyses that a `Comparison` offers
report.py       the comparison and its analyses as one page
findings/       what the best model found
causes/         why the scores differ
study.py        what those analyses have in common
contest/        folds, fits, scores and the test of significance
display/        tables, plots, HTML and progress bars
"""
