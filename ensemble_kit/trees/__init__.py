"""The tree engine: compiled kernels on plain arrays, and the buffers that they work in.

Every tree is a weighted least-squares fit. `growth` keeps the order of splits, `split` finds the best cut of
a histogram, and two searches feed it histograms: `direct_search` counts one column of one node at a time,
which suits deep trees, and `team_search` keeps whole histograms and subtracts them, which suits boosting.
`layout` arranges the rows for the second. `grower` drives them from Python.
A finished `Tree` predicts through a `Forest`.
"""
