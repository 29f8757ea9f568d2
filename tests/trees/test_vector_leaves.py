"""One tree for several outputs' gradients, against NumPy and a search that tries every cut."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_kit import DecisionTreeRegressor
from ensemble_kit.data.workers import LOCAL
from ensemble_kit.jit.parallel import threads
from ensemble_kit.protocols import Task
from ensemble_kit.trees.vector_leaves import VectorLeaves
from tests.trees.twins import SETS, output_of, random_table, read, stored

GROWERS = pytest.mark.parametrize("max_bins", [255, None], ids=["histogram", "node"])


@GROWERS
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("n_outputs", [2, 3, 7])
def test_each_leaf_takes_each_outputs_own_newton_step(max_bins, storage, n_outputs):
    random = np.random.default_rng(n_outputs)
    X, y = random_table(random, 600)
    data, out = read(stored(X, storage), y, None, SETS), np.empty((600, n_outputs), order="F")
    gradients, hessians = random.normal(y[:, None], size=out.shape), random.random(out.shape)
    counts = random.integers(3, size=600)
    learner = DecisionTreeRegressor(
        max_leaf_nodes=12, max_bins=max_bins, l1_regularization=0.5, l2_regularization=2, vector_leaves=True
    )
    task = Task(gradients, hessians, counts=counts, is_gradient=True, max_step=1.5)
    tree = learner.prepare(data).fit_member(task, out)

    assert len(tree.splits) == 11
    assert_array_equal(out, output_of(tree, X))
    nodes = tree.apply(data)
    for node, values in zip(tree.leaf_nodes, tree.leaf_values, strict=True):
        gradient, hessian = ((counts * (nodes == node)) @ array for array in (gradients, hessians))
        step = np.sign(gradient) * np.maximum(np.abs(gradient) - 0.5, 0) / (hessian + 2)
        assert_allclose(values, step.clip(-1.5, 1.5), atol=1e-12)


@pytest.mark.parametrize("n_outputs", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_with_up_to_three_outputs_every_split_has_the_highest_summed_gain(n_outputs, seed):
    random = np.random.default_rng(seed)
    X = random.integers([2, 3, 9, 40, 200], size=(2000, 5)).astype(float)
    gradients, hessian = random.normal(size=(2000, n_outputs)), random.random(2000) + 0.1
    data = read(X, X[:, 0], None, None)
    learner = DecisionTreeRegressor(max_depth=3, max_bins=255, l2_regularization=1, vector_leaves=True)
    task = Task(gradients, np.tile(hessian[:, None], n_outputs), is_gradient=True)
    tree = learner.prepare(data).fit_member(task)

    def score(rows, is_left):
        sides = rows & is_left, rows & ~is_left
        return sum(np.square(side @ gradients).sum() / (side @ hessian + 1) for side in sides)

    nodes = [np.ones(2000, dtype=bool)]
    for split in tree.splits:
        rows, is_left = nodes[split["node"]], X[:, split["column"]] <= split["threshold"]
        best = max(score(rows, x <= cut) for x in X.T for cut in np.unique(x[rows])[:-1])
        assert score(rows, is_left) == pytest.approx(best, rel=1e-7)
        nodes += [rows & is_left, rows & ~is_left]
    assert len(tree.splits) >= 5


def test_on_average_the_sketch_keeps_each_rows_gain():
    random = np.random.default_rng(0)
    gradients, buffers, squares = random.normal(size=(8, 5)), VectorLeaves(5, 8, LOCAL), 0.0
    for seed in range(2000):
        buffers.sketch(gradients, np.ones((8, 5)), None, seed)
        squares += np.square(buffers.gradients).sum(axis=0) / 2000
    assert_allclose(squares, np.square(gradients).sum(axis=0), rtol=0.06)


def test_threads_do_not_change_the_tree():
    random = np.random.default_rng(0)
    X, shape = random.normal(size=(70_000, 4)), (70_000, 9)
    task = Task(random.normal(X[:, :1], size=shape), random.random(shape), is_gradient=True)
    outs = [np.empty(shape, order="F") for _ in range(2)]
    for n_jobs, out in zip((1, 3), outs, strict=True):
        with threads(n_jobs):
            learner = DecisionTreeRegressor(max_leaf_nodes=20, max_bins=255, vector_leaves=True)
            learner.prepare(read(X, X[:, 0], None, None)).fit_member(task, out)
    assert_array_equal(*outs)


def test_a_task_of_the_wrong_shape_is_refused():
    trainer = DecisionTreeRegressor(vector_leaves=True).prepare(read(np.eye(5), np.arange(5.0), None, None))
    with pytest.raises(ValueError, match=r"must have shape \(5, 2\)"):
        trainer.fit_member(Task(np.ones((4, 2)), np.ones((5, 2)), is_gradient=True))
