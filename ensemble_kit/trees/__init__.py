"""The tree engine: compiled kernels on plain arrays, and the buffers that they work in.

Every tree is a weighted least-squares fit. In boosting the weights are hessians and the weighted targets are
negative gradients; in a classifier the targets are one-hot. A *code* is a value's bin number
(`data.binning`).

There is a package for each method of finding splits:

- `histogram` keeps a histogram for each open node, and subtracts. It suits small trees, as in boosting.
- `node` searches each node from its own rows. It suits deep trees and sampled features, as in forests.
- `stump` finds one exact split.

`isolation` searches nothing: it cuts a few rows at random.

The modules here are what they share: `records` (the state of a growing tree), `quantization`, `growth` (the
order of splits), `splitting` (a column's best split), `high_cardinality` (the same for many categories),
`partition`, `leaves`, and the base class in `grower`. The result is a `Tree`, which `predict` and `shap`
read.
"""
