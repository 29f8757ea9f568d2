"""Tree growth node by node, with no histograms kept: for deep trees, sampled features and random cuts.

`packing` bit-packs the codes, once for each fit. For each node, `grower` has `splitting` do this:

1. Copy the node's quantized targets into the order of its rows (`gathering`).
2. Sample columns, and read their codes eight at a time into a `batch`, one SIMD lane for each column.
3. Build a small histogram for each lane, over the node's own range of codes (`buckets`), and scan it for the
   best cut (`batch_splitting`). An extra tree tries one cut from `trees.random_cuts` instead.

With three or more classes, `labels` does steps 1 and 3 from each row's weight and label.

A tree grows on one thread, and a forest grows a tree on each thread.
"""
