"""Format 1 files become current models. `test_round_trip.py` checks that each predicts what it did."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemble_kit as ek
from ensemble_kit.io.saving.migration import upgrade
from tests.estimators import answers
from tests.mixed_table import mixed_table, new_rows

SAVED = Path(__file__).with_name("saved_models") / "format_1"
NEW = new_rows(200)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.model")), ids=lambda path: path.stem)
def test_an_old_model_is_saved_again_with_the_same_bits(path, tmp_path):
    model = ek.load(path)
    ek.save(model, tmp_path / "again.model")
    assert_array_equal(answers(ek.load(tmp_path / "again.model"), NEW), answers(model, NEW))


def test_an_old_forest_takes_new_trees():
    model = ek.load(SAVED / "RandomForestRegressor.model")
    before = model.predict(NEW)
    model.set_params(warm_start=True, n_estimators=6).fit(*mixed_table(80))
    added = [tree.predict(NEW) for tree in model.estimators_[3:]]
    assert_allclose(model.predict(NEW), (before + np.mean(added, axis=0)) / 2)


def test_each_feature_with_statistics_gains_a_pooled_column():
    grades = {
        column: np.full(40 + feature, column, np.uint8)
        for column, feature in ((0, 0), (1, 0), (3, 2), (4, 2))
    }
    old = {"features": np.array([0, 0, 1, 2, 2, 3]), "is_set": np.arange(6) == 5, "grades": grades}
    _, new = upgrade(1, "Encoding", old)
    assert new["features"].tolist() == [0, 0, 0, 1, 2, 2, 2, 3]
    assert np.flatnonzero(new["is_set"]).tolist() == [2, 6, 7]
    assert {column: table[0] for column, table in new["statistics"].items()} == {0: 0, 1: 1, 4: 3, 5: 4}
    assert {column: len(table) for column, table in new["pooled_codes"].items()} == {2: 40, 6: 42}
