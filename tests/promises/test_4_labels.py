"""Promise 4: labels are the user's."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from tests.estimators import make
from tests.promises.problems import (
    HOSTS,
    across,
    assert_close,
    assert_same,
    every_classifier,
    fit_and_answer,
    having,
    hosting,
    numbers,
    wants_classifier,
)

every_host_of_classifiers = across(filter(wants_classifier, HOSTS))

LABELS = {
    "text": ["a", "b", "ç"],
    "text of digits": ["01", "1", "2"],
    "negative": [-7, 0, 3],
    "huge": [2**62, 2**62 + 1, 2**62 + 2],
    "whole floats": [-1.0, 1.0, 5.0],
    "booleans": [False, True],
    "bytes": [b"a", b"b", b"c"],
    "dates": [datetime.date(2020, month, 1) for month in (1, 2, 3)],
    "tuples": [(0, "a"), (0, "b"), (1, "a")],
    "mixed": [1, 2, "other"],
}


@every_classifier
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_of_any_type_come_back_as_they_were_given(cls, labels):
    X, codes = numbers(cls, 90, n_classes=len(labels))
    model, plain = make(cls).fit(X, [labels[code] for code in codes]), make(cls).fit(X, codes)
    assert [(label, type(label)) for label in model.classes_.tolist()] == [(v, type(v)) for v in labels]
    assert model.predict(X).tolist() == [labels[code] for code in plain.predict(X)]
    assert_same(model.predict_proba(X), plain.predict_proba(X))


@every_classifier
def test_labels_may_come_in_any_container(cls):
    X, codes = numbers(cls, 90)
    y = np.array(["a", "b", "c"])[codes].tolist()
    expected = make(cls).fit(X, y).predict(X).tolist()
    for given in (pd.Series(y), pd.Categorical(y, ["z", "c", "b", "a"]), pl.Series(y), pa.array(y), tuple(y)):
        assert make(cls).fit(X, given).predict(X).tolist() == expected


@having("class_weight")
def test_class_weight_is_keyed_by_label(cls):
    X, codes = numbers(cls, n_classes=2)
    assert_close(
        fit_and_answer(cls, X, codes + 1, class_weight={1: 50}),
        fit_and_answer(cls, X, codes, X, np.where(codes == 0, 50, 1)),
    )
    with pytest.raises(ValueError, match="class_weight names 0"):
        make(cls, class_weight={0: 50}).fit(X, codes + 1)


@every_host_of_classifiers
def test_a_learners_own_class_weight_meets_the_users_labels(cls):
    X, y = np.zeros((200, 1)), np.arange(200) % 2 + 1
    y[:20] = 1
    model = hosting(cls, DecisionTreeClassifier(class_weight={1: 50}), n_estimators=1).fit(X, y)
    assert model.estimators_[0].classes_.tolist() == [1, 2]
    assert model.estimators_[0].predict_proba(X[:1])[0, 0] > 0.95


@every_host_of_classifiers
@pytest.mark.parametrize("learner", [None, DecisionTreeClassifier(), LogisticRegression(C=100)], ids=str)
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_probabilities_are_aligned_when_a_draw_lacks_a_class(cls, learner):
    y = np.array(["common"] * 30 + ["a rare one"] + ["usual"] * 30)
    X = np.column_stack([y == "common", y == "usual"]).astype(float)
    model = make(cls, voting="soft") if learner is None else hosting(cls, learner, voting="soft")
    probabilities = model.fit(X, y).predict_proba(X[[0, -1]])
    assert model.classes_[probabilities.argmax(axis=1)].tolist() == ["common", "usual"]
    assert probabilities[:, 0].max() < 0.1
    assert_close(probabilities.sum(axis=1), 1)


@across(cls for cls in HOSTS if wants_classifier(cls))
def test_every_member_predicts_the_users_labels_from_the_users_table(cls):
    X, codes = numbers(cls)
    X, y = pd.DataFrame(X, columns=list("abcd")), np.array(["x", "y", "z"])[codes]
    for model in (
        make(cls, max_features=3),
        hosting(cls, DecisionTreeClassifier(max_depth=2), max_features=3),
    ):
        for member in model.fit(X, y).estimators_:
            assert set(member.predict(X)) <= {"x", "y", "z"}
