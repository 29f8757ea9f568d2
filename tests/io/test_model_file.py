import dataclasses
import datetime
import decimal
import enum
import errno
import fractions
import os
import subprocess
import sys
import uuid
import zoneinfo
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import ensemble_kit as ek
from ensemble_kit.io.model_file import ModelFileError
from ensemble_kit.io.saving.records import RECORDS
from tests.samples import regression

X, Y = regression(80)
FEW = {"n_estimators": 3, "random_state": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.model"


class Mean:
    def fit(self, X, y):
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@dataclasses.dataclass
class DataclassMean(Mean):
    unused: tuple = (1, "a")


@attrs.define
class SlottedMean:
    mean_: float = 0.0
    fit, predict = Mean.fit, Mean.predict


class Quartic:
    def value(self, y, scores):
        return (scores - y) ** 4

    def gradient(self, y, scores):
        return 4 * (scores - y) ** 3


class OwnForest(ek.RandomForestRegressor):
    def finish(self, run):
        super().finish(run)
        self._shift = float(run.data.y.max())

    def values(self, scores):
        return scores + self._shift


class Colour(enum.Enum):
    RED, BLUE = "r", "b"


def fitted_tree():
    return ek.DecisionTreeRegressor(max_depth=2).fit(X, Y)


@pytest.mark.parametrize(
    ("make", "trusted"),
    [
        (lambda: ek.BaggingRegressor(Mean(), **FEW), [Mean]),
        (lambda: ek.BaggingRegressor(DataclassMean(), **FEW), [f"{__name__}.DataclassMean"]),
        (lambda: ek.BaggingRegressor(SlottedMean(), **FEW), [SlottedMean]),
        (lambda: ek.BaggingRegressor(ek.Encoded(Ridge()), max_features=2, **FEW), [Ridge]),
        (lambda: ek.AdaBoostRegressor(DecisionTreeRegressor(max_depth=2), **FEW), [DecisionTreeRegressor]),
        (lambda: ek.GradientBoostingRegressor(KNeighborsRegressor(), **FEW), [KNeighborsRegressor]),
        (lambda: ek.GradientBoostingRegressor(loss=Quartic(), **FEW), [Quartic]),
        (lambda: ek.RandomForestRegressor(oob_score=mean_absolute_error, **FEW), [mean_absolute_error]),
        (lambda: ek.StackingRegressor([("line", ek.LinearRegressor())], cv=KFold(2)), [KFold]),
        (lambda: ek.VotingRegressor([("frozen", FrozenEstimator(fitted_tree()))]), [FrozenEstimator]),
        (lambda: make_pipeline(StandardScaler(), ek.BaggingRegressor(Mean(), **FEW)), [Pipeline, Mean]),
        (lambda: OwnForest(**FEW), [OwnForest]),
    ],
)
def test_a_plugged_in_class_loads_only_if_it_is_trusted(make, trusted, path):
    model = make().fit(X, Y)
    ek.save(model, path)
    name = getattr(trusted[0], "__name__", "DataclassMean")
    for others in ([], [Colour], trusted[1:]):
        with pytest.raises(ModelFileError, match=f"trusted=.*{name}"):
            ek.load(path, trusted=others)
    np.testing.assert_array_equal(ek.load(path, trusted=trusted).predict(X), model.predict(X))


def test_a_loaded_plug_in_can_warm_start(path):
    ek.save(ek.GradientBoostingRegressor(Ridge(), loss=Quartic(), **FEW).fit(X, Y), path)
    loaded = ek.load(path, trusted=[Ridge, Quartic]).set_params(warm_start=True, n_estimators=5).fit(X, Y)
    whole = ek.GradientBoostingRegressor(Ridge(), loss=Quartic(), n_estimators=5, random_state=0).fit(X, Y)
    np.testing.assert_array_equal(loaded.predict(X), whole.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        ek.GradientBoostingRegressor(loss=ek.losses.Huber(0.5), init=ek.LinearRegressor(), **FEW),
        ek.GradientBoostingRegressor(ek.LinearRegressor(), loss="poisson", offset=0, **FEW),
        ek.GradientBoostingRegressor(loss="absolute_error", n_iter_no_change=1, monotonic_cst={0: 1}, **FEW),
        ek.GradientBoostingClassifier(init=ek.DecisionStump(), class_weight={1: 2.0}, **FEW),
        ek.GradientBoostingClassifier(ek.RandomForestRegressor(**FEW), **FEW),
        ek.RandomForestClassifier(bootstrap="balanced", interaction_cst=[{0, 1}], **FEW),
        ek.BaggingClassifier(ek.Encoded(ek.DecisionStump()), max_samples=1, voting="hard", **FEW),
        ek.BaggingClassifier(ek.DecisionStump(n_steps=5), bootstrap="partition", **FEW),
        ek.StackingClassifier([("stump", ek.DecisionStump()), ("gone", "drop")], cv=list(KFold(2).split(X))),
    ],
    ids=lambda model: type(model).__name__,
)
def test_built_in_parts_need_no_trust(model, path):
    ek.save(model.fit(X, 1 + (Y > 0) + (Y > 1)), path)
    np.testing.assert_array_equal(ek.load(path).predict(X), model.predict(X))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_each_record_names_all_its_fields_and_is_documented(record):
    manual = (Path(__file__).parents[2] / "docs" / "saving.md").read_text()
    row = next(line for line in manual.splitlines() if line.startswith(f"| `{record.name}` | "))
    assert all(f"`{field}`" in row for field in record.attributes)
    if record.fields is not None:
        assert {*record.attributes.values()} == {f.alias for f in attrs.fields(record.cls) if f.init}


def test_a_forest_keeps_its_quantiles_for_several_targets(path):
    model = ek.RandomForestRegressor(min_samples_leaf=5, **FEW).fit(X, np.column_stack([Y, -Y]))
    ek.save(model, path)
    np.testing.assert_array_equal(ek.load(path).predict_quantiles(X, 0.9), model.predict_quantiles(X, 0.9))


@pytest.mark.parametrize(
    "pair",
    [
        ("01234", "é\0\ud800"),
        (b"\xff", b""),
        (True, False),
        (2**70, -1),
        (1, "1"),
        ((1, "a"), (2, "b")),
        (np.float32(2), np.int8(3)),
        (decimal.Decimal("0.10"), fractions.Fraction(1, 3)),
        (uuid.UUID(int=1), uuid.UUID(int=2)),
        (datetime.date(2020, 1, 1), datetime.date(1, 1, 1)),
        (datetime.time(1, 2, 3, 4), datetime.timedelta(1, 2, 3)),
        (datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), "never"),
        tuple(pd.date_range("2020", periods=2, unit="ns", tz=zoneinfo.ZoneInfo("Europe/Paris"))),
        (pd.Timedelta(1), pd.Timedelta(2)),
        tuple(pd.period_range("2020", periods=2, freq="M")),
        tuple(pd.interval_range(0.0, 1.0, 2)),
        (Colour.RED, Colour.BLUE),
    ],
    ids=ascii,
)
def test_labels_categories_and_column_names_keep_their_types(pair, path):
    levels = pd.Index(np.fromiter(pair, dtype=object), dtype=object, tupleize_cols=False)
    table = pd.DataFrame({0: pd.Categorical.from_codes([0, 1] * 4, levels), 1: 0.0}).set_axis(levels, axis=1)
    model = ek.DecisionTreeClassifier().fit(table, levels.to_numpy()[[0, 1] * 4])
    ek.save(model, path)
    loaded = ek.load(path, trusted=[Colour])
    assert loaded.schema_ == model.schema_
    assert repr(loaded.schema_) == repr(model.schema_)
    assert repr(loaded.predict(table)) == repr(model.predict(table))


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f4", "U3", "S3", "M8[D]", "m8[ns]", "?"])
def test_an_array_of_labels_keeps_its_values(dtype, path):
    y = (Y > 0).astype(int).astype(dtype)
    ek.save(ek.DecisionTreeClassifier().fit(X, y), path)
    np.testing.assert_array_equal(ek.load(path).predict(X), y)


@pytest.mark.parametrize("make_random", [np.random.RandomState, np.random.default_rng])
def test_a_random_generator_keeps_its_state(make_random, path):
    model = ek.RandomForestRegressor(n_estimators=2, random_state=make_random(0)).fit(X, Y)
    ek.save(model, path)
    assert ek.load(path).random_state.random() == model.random_state.random()


def test_settings_taken_from_a_data_frame_survive(path):
    table, y = pd.DataFrame(X.round(), columns=list("abcd")), pd.Series(Y > 0)
    model = ek.RandomForestClassifier(
        categorical_features=table.columns[:2], class_weight=y.value_counts().to_dict(), **FEW
    )
    ek.save(model.fit(table, y), path)
    np.testing.assert_array_equal(
        ek.load(path).fit(table, y).predict_proba(table), model.predict_proba(table)
    )


def test_a_callback_is_left_behind(path):
    model = ek.RandomForestRegressor(callback=lambda _: None, **FEW).fit(X, Y)
    ek.save(model, path)
    assert ek.load(path).callback is None
    assert model.callback is not None


def test_what_could_never_be_loaded_is_refused_when_saving(path):
    class Local(Mean):
        pass

    with pytest.raises(TypeError, match=r"Local.*top level"):
        ek.save(ek.BaggingRegressor(Local(), **FEW).fit(X, Y), path)
    with pytest.raises(TypeError, match="lambda"):
        ek.save(ek.BaggingRegressor(oob_score=lambda y, p: 0.0, **FEW).fit(X, Y), path)
    with pytest.raises(ValueError, match="n_jobs"):
        ek.save(ek.BaggingRegressor(**FEW).fit(X, Y).set_params(n_jobs="all"), path)
    with pytest.raises(NotFittedError):
        ek.save(ek.RandomForestRegressor(), path)
    with pytest.raises(TypeError, match="model first"):
        ek.save(path, fitted_tree())
    assert not list(path.parent.iterdir())


def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        ek.save(fitted_tree(), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_kill_leaves_the_old_file_whole_and_a_plain_model_loads_without_skops(path):
    ek.save(fitted_tree(), path)
    old = path.read_bytes()
    script = (
        "import os, sys, ensemble_kit as ek; model = ek.load(sys.argv[1]).set_params(max_depth=9); "
        "os.fsync = lambda _: os._exit(9 + ('skops' in sys.modules)); ek.save(model, sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_bytes() == old
