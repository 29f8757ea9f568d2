"""Tree growth from histograms, as in LightGBM: for trees of limited size, such as boosting's.

`layout` stores the codes by row, once for each fit. For each tree, `grower` quantizes the gradients and
hessians, and then repeats, for the open node with the highest gain:

1. Partition its rows.
2. Build the smaller child's histogram (`building`), and subtract it from the parent's to get the larger's.
3. Scan both histograms for each child's best split.

All threads work on the same tree (`jobs`). The rows are divided into *chunks*, and the columns into *groups*.
A large node's histogram is built by chunk, and a small node's by group, which saves adding up partial
histograms.
"""
