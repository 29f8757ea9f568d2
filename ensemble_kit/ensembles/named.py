"""Ensembles whose members are different learners, each with a name."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch, get_tags

from ensemble_kit.core.adapter import Adapter
from ensemble_kit.core.ensemble import Ensemble
from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.learner_settings import nested_settings, resolve_changes
from ensemble_kit.core.members import as_estimator
from ensemble_kit.core.run import Run, Turn
from ensemble_kit.core.settings import LEARNER, Allowed, fitted, setting
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import Learner, Member, Task


def _are_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in value
    )


@estimator_class
class NamedEnsemble(Ensemble):
    """An ensemble of different learners.

    estimators : (name, learner) pairs. `name__setting` tunes one, and a learner may be "drop". One that is
        wrapped in `sklearn.frozen.FrozenEstimator` is used as it is. A learner's own `random_state` stands.
    named_estimators_ : the members, by name.
    """

    estimators: Any = setting(
        default=(), allowed=Allowed("a list of (name, learner) pairs", _are_pairs), kw_only=False
    )
    # Not settings here.
    estimator: None = fitted()
    n_estimators: int = fitted()
    warm_start: bool = fitted()

    names_: list[str] = fitted()

    def _named(self) -> dict[str, Any]:
        return dict(self.estimators) if _are_pairs(self.estimators) else {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (self._named() | nested_settings(self._named()) if deep else {})

    def set_params(self, **changes: Any) -> Self:
        if "estimators" in changes:
            self.estimators = changes.pop("estimators")
        named = self._named()
        for name, value in resolve_changes(self, named | self.get_params(deep=False), changes).items():
            if name in named:
                self.estimators = [
                    (key, value if key == name else learner) for key, learner in self.estimators
                ]
            else:
                setattr(self, name, value)
        return self

    def checked_learners(self) -> dict[str, Learner]:
        """Those that are not dropped."""
        names = [name for name, _ in self.estimators]
        for name, learner in self.estimators:
            if names.count(name) > 1 or "__" in name or name in self.get_params(deep=False):
                raise ValueError(
                    f"The name {name!r} must be unique, hold no '__', and not be that of a setting."
                )
            if not _is_dropped(learner):
                if not LEARNER.accepts(learner):
                    raise ValueError(f"{name!r} must be {LEARNER.description}, not {learner!r}.")
                self.check_kind(learner)
        return {name: learner for name, learner in self.estimators if not _is_dropped(learner)}

    def fast_learner(self, data: Data) -> None:
        self.names_ = list(self.checked_learners())
        if not self.names_:
            raise ValueError(
                f"{type(self).__name__} needs at least one (name, learner) pair in `estimators`."
            )

    def start(self, run: Run) -> None:
        run.n_rounds = len(self.names_)

    def finish(self, run: Run) -> None:
        self.names_ = self.names_[: len(run.members)]  # A callback may have ended the fit early.

    def learner_name(self, index: int) -> str:
        return f"{self.names_[index]!r} ({type(self._named()[self.names_[index]]).__name__})"

    def fit_named(self, data: Data, turn: Turn, task: Task) -> Member:
        return fit_learner(self._named()[self.names_[turn.index]], data, task)

    def fit_member(self, run: Run, turn: Turn, out: np.ndarray | None) -> Member:
        return self.fit_named(run.data, turn, self.next_task(run, turn))

    def as_estimator(self, member: Member) -> Any:
        is_adapted = hasattr(member, "learner")
        return as_estimator(
            Adapter(None) if is_adapted else None, member, self.schema_, getattr(self, "classes_", None)
        )

    @property
    def named_estimators(self) -> Bunch:
        """The learners as they were given, by name."""
        return Bunch(**self._named())

    @property
    def named_estimators_(self) -> Bunch:
        self._check_fitted()
        return Bunch(**dict(zip(self.names_, self.estimators_, strict=True)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        theirs = [
            get_tags(learner).input_tags
            for learner in self._named().values()
            if hasattr(learner, "__sklearn_tags__")
        ]
        tags.input_tags.allow_nan = all(one.allow_nan for one in theirs)
        tags.input_tags.sparse = all(one.sparse for one in theirs)
        return tags


def fit_learner(learner: Learner, data: Data, task: Task) -> Member:
    """A learner that can work alone is fitted as it would be alone, under its own seed if it has one."""
    fast = Adapter(learner, keeps_seed=True) if hasattr(learner, "fit") else learner
    return fast.prepare(data).fit_member(task)


def _is_dropped(learner: Any) -> bool:
    return isinstance(learner, str) and learner == "drop"
