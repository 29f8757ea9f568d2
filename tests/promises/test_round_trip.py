"""A model that has been saved and loaded is the same model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ensemble_kit as ek
from ensemble_kit.io.saving.container import FORMAT_VERSION
from tests.estimators import CLASSIFIERS, ESTIMATORS, answers, fit, make, own_target, takes
from tests.mixed_table import as_labels, mixed_table, new_rows
from tests.samples import regression

SAVED = Path(__file__).parents[1] / "io" / "saved_models"


def round_trip(model, tmp_path):
    ek.save(model, tmp_path / "model")
    return ek.load(tmp_path / "model")


def problem(cls, kind="frame"):
    if kind == "frame":
        (X, y), new = mixed_table(150), new_rows()
    else:
        X, y = regression(150)
        X = new = X if kind == "array" else sparse.csr_array(np.maximum(X, 0))
    return X, as_labels(y, 3 if kind == "frame" else 2) if cls in CLASSIFIERS else y, new


@pytest.mark.parametrize("kind", ["frame", "array", "sparse"])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_loaded_model_predicts_the_same_bits(cls, kind, tmp_path):
    X, y, new = problem(cls, kind)
    weights = np.arange(len(y)) % 4
    model = fit(cls, X, y, weights, oob_score=True, bootstrap=True, passthrough=kind == "frame")
    loaded = round_trip(model, tmp_path)
    assert type(loaded) is cls
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(answers(loaded, new), answers(model, new), strict=True)
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new), strict=True)
    for name in ("history_", "feature_importances_", "estimators_samples_", "oob_score_", "expected_value_"):
        np.testing.assert_equal(getattr(loaded, name, None), getattr(model, name, None))
    ek.save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("cls", [cls for cls in ESTIMATORS if takes(cls, "warm_start")])
def test_a_loaded_model_goes_on_as_if_it_had_never_stopped(cls, tmp_path):
    X, y, new = problem(cls)
    loaded = round_trip(fit(cls, X, y, n_estimators=3, subsample=0.8), tmp_path)
    loaded.set_params(warm_start=True, n_estimators=7).fit(X, **own_target(cls, y))
    np.testing.assert_array_equal(
        answers(loaded, new), answers(make(cls, n_estimators=7, subsample=0.8).fit(X, y), new)
    )


@pytest.mark.parametrize("cls", [cls for cls in ESTIMATORS if takes(cls, "subsample")])
def test_a_booster_that_chose_its_own_settings_survives(cls, tmp_path):
    X, y, new = problem(cls)
    model = cls(random_state=0).fit(X, **own_target(cls, y))
    np.testing.assert_array_equal(answers(round_trip(model, tmp_path), new), answers(model, new))


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.model")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_models_saved_by_earlier_versions_still_open(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    found = answers(ek.load(path), pd.DataFrame(expected["rows"]))
    np.testing.assert_allclose(found, expected["answers"][path.stem], rtol=1e-12)  # exp differs by processor.


def test_every_estimator_has_a_saved_model_in_the_current_format():
    saved = {path.stem for path in SAVED.glob(f"format_{FORMAT_VERSION}/*.model")}
    assert saved >= {cls.__name__ for cls in ESTIMATORS}
