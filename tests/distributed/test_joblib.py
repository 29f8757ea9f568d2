"""Many members: `joblib.parallel_config` spreads them over processes, with no help from distributed/."""

import os
import uuid
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone

import ensemble_kit as ek
from tests.distributed.tables import N_WORKERS, mixed_table

X, SCORE = mixed_table(500)
LABELS = np.where(SCORE > 0, "yes", "no")
NAMED = [
    ("forest", ek.RandomForestClassifier(n_estimators=4)),
    ("boosting", ek.GradientBoostingClassifier(n_estimators=4, subsample=0.5)),
    ("stump", ek.DecisionStump()),
]


@pytest.fixture(params=["dask", "loky"])
def backend(request):
    if request.param == "dask":
        request.getfixturevalue("client")
    return {"backend": request.param, "n_jobs": N_WORKERS if request.param == "dask" else 2}


def test_members_and_folds_on_other_processes_give_the_same_bits(backend):
    models = [
        ek.BaggingClassifier(n_estimators=7, max_features=0.6, oob_score=True, random_state=0),
        ek.RandomForestClassifier(n_estimators=7, random_state=0),
        ek.VotingClassifier(NAMED, voting="soft", random_state=0),
        ek.StackingClassifier(NAMED, cv=2, random_state=0),
    ]

    def results():
        fitted = [clone(model).fit(X, LABELS) for model in models]
        scores = ek.compare(X, LABELS, dict(NAMED), cv=3).scores
        return [model.predict_proba(X) for model in fitted], fitted[0].oob_decision_function_, dict(scores)

    local = results()
    with joblib.parallel_config(**backend):
        np.testing.assert_equal(results(), local)


class Stowaway:
    """A value in the table that leaves a note, with the process, wherever it is unpickled."""

    def __init__(self, folder):
        self.folder = folder

    def __deepcopy__(self, memo):
        return self  # pandas copies `attrs` with each selection of rows.

    def __setstate__(self, state):
        self.folder = state["folder"]
        Path(self.folder, f"{os.getpid()} {uuid.uuid4().hex}").touch()


class Reporter:
    def fit(self, X, y):
        self.process = os.getpid()
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_the_table_travels_once_for_each_process_however_many_the_members(backend, tmp_path):
    table = X.copy()
    table.attrs["stowaway"] = Stowaway(tmp_path)
    with joblib.parallel_config(**backend):
        model = ek.BaggingRegressor(Reporter(), n_estimators=30).fit(table, SCORE)
    processes = {member.process for member in model.estimators_}
    arrivals = [note for note in tmp_path.iterdir() if int(note.name.split()[0]) in processes]
    assert os.getpid() not in processes
    assert len(processes) <= len(arrivals) <= backend["n_jobs"]
    if backend["backend"] == "dask":  # A loky process that is quick to start may take both batches.
        assert len(processes) == N_WORKERS
