"""Rows that are a weight and a label give the trees that one-hot targets give."""

import attrs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ensemble_kit as ek
from ensemble_kit.protocols import Task


def table(form, n_classes, random):
    values = random.normal(size=(1500, 6))
    y = (n_classes * (values[:, 0] + values[:, 1] * values[:, 2] + 9) / 3).astype(int) % n_classes
    if form == "sparse":
        return sparse.csr_matrix(values * (values > 1.3)), y
    X = pd.DataFrame(np.where(random.random(values.shape) < 0.05, np.nan, values)).rename(columns=str)
    return X.assign(
        few=(2 * values[:, 0]).astype(int).astype(str), many=(20 * values[:, 0]).astype(int).astype(str)
    ), y


@pytest.mark.parametrize("form", ["frame", "sparse"])
@pytest.mark.parametrize("n_classes", [3, 4, 11])
@pytest.mark.parametrize(
    "settings", [{}, {"splitter": "random"}, {"criterion": "entropy"}, {"ccp_alpha": 0.001}]
)
def test_labels_and_one_hot_targets_give_the_same_tree(form, n_classes, settings):
    random = np.random.default_rng(n_classes)
    learner = ek.DecisionTreeClassifier(max_depth=5, min_samples_leaf=12, **settings)
    data, _ = ek.BaggingClassifier().read_training(
        *table(form, n_classes, random), random.exponential(size=1500)
    )
    trainer, task = learner.prepare(data), Task.of(data, counts=random.poisson(1, 1500), seed=3)
    one_hot = attrs.evolve(task, weighted_targets=task.weighted_targets)
    assert task.learns_y and not one_hot.learns_y
    tree, expected = trainer.fit_member(task), trainer.fit_member(one_hot)
    assert len(tree.splits) > 1
    assert_array_equal(tree.split_features, expected.split_features)
    assert_allclose(tree.output(data), expected.output(data), atol=1e-12)


def test_a_tree_for_many_classes_makes_no_table_of_rows_by_classes():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    data, _ = ek.BaggingClassifier().read_training(X, np.arange(3000) % 300)
    tree = ek.DecisionTreeClassifier().prepare(data).fit_member(Task.of(data))
    assert "targets" not in vars(data) and len(tree.values) == 300
    assert_array_equal(tree.output(data).argmax(axis=1), data.y)
