"""Compares models and explains the result.

comparison.py  `compare` and the `Comparison` that it returns
evaluation/    folds, fits, scores and the test of significance
diagnostics/   the analyses that a `Comparison` offers
report.py      the comparison and its analyses as one page
dependence.py  partial dependence of one fitted model
teaching.py    margins and row weights of one fitted model
display/       tables, plots and HTML
"""
