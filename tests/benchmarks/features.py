"""Every feature beyond the default fit, beside a peer that has it."""

import contextlib
import functools
import io
import pickle
import tempfile
from pathlib import Path

import attrs
import numpy as np
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_validate
from sklearn.tree import DecisionTreeClassifier

import ensemble_kit as ek
from tests.benchmarks.contestants import CORES, adaboosts, boosters, fitting, forests, installed, mistakes
from tests.benchmarks.measuring import OURS, Contest, Entry
from tests.benchmarks.workloads import generate

_classes = functools.cache(lambda: generate(50_000, 20, 2, "c32"))
_values = functools.cache(lambda: generate(50_000, 20, 0, "c32"))
_small = functools.cache(lambda: generate(5_000, 20, 2, "c32"))


def _amounts():
    return attrs.evolve(_values(), y=np.exp(_values().y / 4), y_test=np.exp(_values().y_test / 4))


class _LogCosh:
    def value(self, y, scores):
        return np.log(np.cosh(scores - y))

    def gradient(self, y, scores):
        return np.tanh(scores - y)

    def hessian(self, y, scores):
        return np.ones(len(y))


def _loss(work, loss, xgboost, lightgbm, sklearn):
    def held_out(model, work):
        predicted = model.predict(work.X_test)
        return loss.value(work.y_test, loss.link(predicted) if hasattr(loss, "link") else predicted)

    return fitting(
        boosters(work, ensemble_kit={"loss": loss}, xgboost=xgboost, lightgbm=lightgbm, sklearn=sklearn),
        held_out,
    )


def _losses():
    losses, custom = ek.losses, {"objective": lambda y, scores: (np.tanh(scores - y), np.ones(len(y)))}
    table = {
        "absolute": (_values, losses.AbsoluteError(), "reg:absoluteerror", "l1", "absolute_error"),
        "Huber": (_values, losses.Huber(0.9), None, "huber", None),
        "quantile": (_values, losses.Quantile(0.5), None, "quantile", None),
        "Poisson": (_amounts, losses.Poisson(), "count:poisson", "poisson", "poisson"),
        "gamma": (_amounts, losses.Gamma(), "reg:gamma", "gamma", "gamma"),
        "Tweedie": (_amounts, losses.Tweedie(), "reg:tweedie", "tweedie", None),
    }
    for name, (work, loss, xgboost, lightgbm, sklearn) in table.items():
        light = {"objective": lightgbm} | ({"alpha": 0.5} if name == "quantile" else {})
        peers = xgboost and {"objective": xgboost}, light, sklearn and {"loss": sklearn}
        yield name, lambda work=work, loss=loss, peers=peers: _loss(work(), loss, *peers)
    yield "a user's loss", lambda: _loss(_values(), _LogCosh(), custom, custom, None)


def _boosting():
    def fit(fit_arguments=(), **changes):
        return lambda: fitting(boosters(_classes(), **changes), **dict(fit_arguments))

    signs, groups = [1, -1] + [0] * 18, [list(range(10)), list(range(10, 20))]
    yield "weights", fit({"sample_weight": np.random.default_rng(0).uniform(0.5, 1.5, 50_000)})
    half = {"subsample": 0.5}
    yield (
        "row subsampling",
        fit(ensemble_kit=half, xgboost=half, lightgbm=half | {"subsample_freq": 1}, sklearn=None),
    )
    ours = {"max_features": 0.3}
    yield (
        "feature subsampling",
        fit(
            ensemble_kit=ours,
            xgboost={"colsample_bynode": 0.3},
            lightgbm={"feature_fraction_bynode": 0.3},
            sklearn=ours,
        ),
    )
    ours = {"monotonic_cst": signs}
    yield (
        "monotone",
        fit(
            ensemble_kit=ours,
            xgboost={"monotone_constraints": tuple(signs)},
            lightgbm={"monotone_constraints": signs},
            sklearn=ours,
        ),
    )
    ours = {"interaction_cst": groups}
    yield (
        "interactions",
        fit(
            ensemble_kit=ours,
            xgboost={"interaction_constraints": str(groups)},
            lightgbm={"interaction_constraints": groups},
            sklearn=ours,
        ),
    )
    yield (
        "L1 and least gain",
        fit(
            ensemble_kit={"l1_regularization": 1.0, "min_split_gain": 1.0},
            xgboost={"reg_alpha": 1, "gamma": 1},
            lightgbm={"reg_alpha": 1, "min_split_gain": 1},
            sklearn=None,
        ),
    )


def _same_call(name, work, *arguments, loss=mistakes, **settings):
    """The class of that name from us and from scikit-learn, which gets every core where it can use them."""
    theirs = getattr(ensemble, name)(*arguments, **settings)
    theirs.set_params(**({"n_jobs": CORES} if "n_jobs" in theirs.get_params() else {}))
    return fitting({OURS: (getattr(ek, name)(*arguments, **settings), work), "sklearn": (theirs, work)}, loss)


def _plugged_in():
    tree, line = DecisionTreeClassifier(max_depth=4), LogisticRegression()
    pairs = [("tree", tree), ("line", line)]
    yield "bagged tree", lambda: _same_call("BaggingClassifier", _small(), tree, n_estimators=30)
    yield "bagged logistic", lambda: _same_call("BaggingClassifier", _small(), line, n_estimators=30)
    yield "AdaBoost tree", lambda: _same_call("AdaBoostClassifier", _small(), tree, n_estimators=20)
    yield "AdaBoost ridge", lambda: _same_call("AdaBoostRegressor", _values(), Ridge(), n_estimators=5)
    yield "voting", lambda: _same_call("VotingClassifier", _classes(), pairs)
    yield "stacking", lambda: _same_call("StackingClassifier", _small(), pairs)


def _after_fit(models, **calls):
    return {
        name: Entry(functools.partial(call, models[name][0].fit(models[name][1].X, models[name][1].y)))
        for name, call in calls.items()
        if name in models
    }


def _staged():
    def stages(model):
        return [stage[0] for stage in model.staged_predict_proba(_classes().X_test)]

    return _after_fit(boosters(_classes()), ensemble_kit=stages, sklearn=stages)


def _shap(by_depth):
    X = _classes().X_test[:2000]
    return _after_fit(
        boosters(_classes(), by_depth),
        ensemble_kit=lambda model: model.shap_values(X),
        xgboost=lambda model: model.get_booster().predict(
            installed("xgboost").DMatrix(X), pred_contribs=True
        ),
        lightgbm=lambda model: model.predict(X, pred_contrib=True),
    )


def _save_and_load():
    """scikit-learn's forest goes through pickle, which checks nothing."""
    folder = tempfile.TemporaryDirectory()

    def ours(model):
        ek.save(model, Path(folder.name, "model"))
        ek.load(Path(folder.name, "model"))

    def theirs(model):
        Path(folder.name, "pickle").write_bytes(pickle.dumps(model))
        pickle.loads(Path(folder.name, "pickle").read_bytes())

    return _after_fit(forests(_classes(), trees=30), ensemble_kit=ours, sklearn=theirs)


def _linear_boosting():
    models = {
        OURS: (
            ek.GradientBoostingRegressor(ek.LinearRegressor(), n_estimators=50, learning_rate=0.5),
            _values(),
        )
    }
    if xgboost := installed("xgboost"):
        models["xgboost"] = (
            xgboost.XGBRegressor(booster="gblinear", n_estimators=50, learning_rate=0.5),
            _values(),
        )
    return fitting(models)


def _compare():
    work, families = _small(), (forests(_small(), trees=100), adaboosts(_small()), boosters(_small()))
    ours = {str(number): family[OURS][0] for number, family in enumerate(families)}
    return {
        OURS: Entry(lambda: ek.compare(work.X, work.y, ours)),
        "sklearn": Entry(
            lambda: [cross_validate(family["sklearn"][0], work.X, work.y) for family in families]
        ),
    }


def _command(predicts):
    import pandas as pd

    from ensemble_kit.cli import main

    folder = tempfile.TemporaryDirectory()
    pd.DataFrame(_classes().X).add_prefix("x").assign(y=_classes().y).to_csv(
        Path(folder.name, "in.csv"), index=False
    )

    def call(command):
        table, model, out = (str(Path(folder.name, name)) for name in ("in.csv", "model", "out.csv"))
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert not main(
                [command, table, "-o", model] if command == "fit" else [command, model, table, "-o", out]
            )

    call("fit")
    return {OURS: Entry(lambda: call("predict" if predicts else "fit"))}


def contests():
    for group, target, cases in [
        ("boosting fit, other losses", 3, _losses()),
        ("boosting fit, features", 3, _boosting()),
        ("plugged-in learner", 1.3, _plugged_in()),
    ]:
        yield from (Contest(group, name, target, entries) for name, entries in cases)
    yield Contest("SHAP", "by depth", 1.5, lambda: _shap(True))
    yield Contest("SHAP", "by leaves", 1.5, lambda: _shap(False))
    others = {
        "out-of-bag scores": lambda: fitting(forests(_classes(), trees=30, oob_score=True), mistakes),
        "AdaBoost.R2": lambda: fitting(adaboosts(_values())),
        "linear boosting": _linear_boosting,
        "staged prediction": _staged,
        "quantiles": lambda: _after_fit(
            forests(_values(), trees=30),
            ensemble_kit=lambda model: model.predict_quantiles(_values().X_test, [0.05, 0.95]),
        ),
        "compare": _compare,
        "save and load": _save_and_load,
        "the fit command": lambda: _command(False),
        "the predict command": lambda: _command(True),
    }
    yield from (Contest("other features", name, 1, entries) for name, entries in others.items())
