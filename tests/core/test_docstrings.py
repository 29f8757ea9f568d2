"""`help()` answers by itself."""

import inspect
import re

import pytest
from numpydoc.docscrape import NumpyDocString

import ensemble_kit as ek
from ensemble_kit import distributed, losses, testing
from ensemble_kit.core import estimator_class

PUBLIC = {name: getattr(ek, name) for name in ek.__all__ if name not in ("losses", "toolkit")}
PUBLIC |= {name: getattr(module, name) for module in [losses] for name in module.__all__}
PUBLIC |= {"check_learner": testing.check_learner, "fit": distributed.fit, "predict": distributed.predict}
#: Users get these from us, and do not make them.
RESULTS = {"Comparison", "Round", "WeakLearner"}


def documented(thing):
    entries = NumpyDocString(inspect.getdoc(thing))["Parameters"]
    return {name.strip("* ") for entry in entries if entry.desc for name in entry.name.split(",")}


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - RESULTS))
def test_every_parameter_is_explained(name):
    assert documented(PUBLIC[name]) == set(inspect.signature(PUBLIC[name]).parameters)


@pytest.mark.parametrize("name", PUBLIC)
def test_no_docstring_points_to_a_class_that_is_not_public(name):
    hidden = {base.__name__ for thing in PUBLIC.values() for base in getattr(thing, "__mro__", ())}
    hidden -= {*PUBLIC, "Classifier", "Regressor", "Boosting"}
    assert not hidden & set(re.findall(r"`(\w+)`", inspect.getdoc(PUBLIC[name])))


def test_a_subclass_inherits_the_text_of_its_settings():
    @estimator_class
    class Mine(ek.GradientBoostingRegressor):
        """Boosting with a twist.

        twist : how much.
        """

        twist: float = 0.5

    assert documented(Mine) == documented(ek.GradientBoostingRegressor) | {"twist"}
