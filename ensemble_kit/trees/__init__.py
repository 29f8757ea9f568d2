"""The tree engine: compiled kernels on plain arrays, and the buffers that they work in.

Every tree is a weighted least-squares fit. `growth` keeps the order of splits, and `split` has the rules for
a cut. There are three searches.

- `direct_search` works from a node's own rows, which suits deep trees. `panel_search` draws columns into a
  `panel` of eight, from their `packing`; `panel_cuts` counts that into `buckets` and takes the best cut.
- `team_search` keeps whole histograms and subtracts them, which suits boosting. `layout` arranges its rows.
- `stump_search` finds one exact cut, from a `class_histogram` and a few `sorted_bins`.

All three leave a column of many categories to `level_search`.

`grower` drives the first two from Python. A finished `Tree` predicts through a `Forest`.
"""
