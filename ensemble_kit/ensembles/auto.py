"""The best ensemble in one call: different models on shared folds, blended by greedy selection."""

import math
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Self, cast

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.core import Classifier, Regressor, Run, Turn, estimator_class
from ensemble_kit.core.progress import progress_bar
from ensemble_kit.core.scoring import SCORING, Scoring, scorer_on, with_known_scores
from ensemble_kit.core.settings import (
    CLASS_WEIGHT,
    NONE,
    ClassWeight,
    fitted,
    having,
    integer,
    number,
    setting,
)
from ensemble_kit.core.splitting import Split, Splitter, checked_groups, folds_of
from ensemble_kit.data.containers import Table
from ensemble_kit.ensembles.blending.candidates import BoosterUntil, Candidate, default_booster
from ensemble_kit.ensembles.blending.defaults import default_candidates
from ensemble_kit.ensembles.blending.selection import head_start, nested_blend, plain_loss, select
from ensemble_kit.ensembles.blending.trials import DROPPED, OUT_OF_TIME, Trial, Trials
from ensemble_kit.ensembles.named import NamedEnsemble
from ensemble_kit.jit.parallel import check_cancelled, threads
from ensemble_kit.protocols import Data, Member

if TYPE_CHECKING:
    import pandas as pd

#: Shares of `time_limit` by which the folds, and then the fits on all rows, must end.
_FOLDS_END, _FITS_END = 0.6, 0.97


@attrs.frozen
class _Chosen:
    trials: list[Trial]
    deadline: float | None
    allowance: float = (
        math.inf
    )  #: how many times the trials' first folds would fit into the time that is left


@estimator_class
class AutoEnsemble(NamedEnsemble):
    """Ensemble selection (Caruana et al., 2004).

    estimators : more candidates, as (name, learner) pairs. A default's name replaces it, or "drop"s it.
    scoring : a scikit-learn scorer or its name, which the blend maximises. None is log loss or squared error.
    cv : a number of shuffled folds, a splitter, or (train, test) pairs. None sizes them to the table.
    time_limit : seconds. The fit ends by then with the best blend so far.
    weights_ : the weight of each chosen candidate, by name.
    leaderboard_ : a data frame with the score of the blend and of each candidate.
    """

    scoring: Scoring = setting(default=None, allowed=SCORING)
    cv: int | Splitter | Iterable[Split] | None = setting(
        default=None,
        allowed=NONE
        | integer(2)
        | having("a splitter", "split", "get_n_splits")
        | having("pairs", "__iter__"),
    )
    time_limit: float | None = setting(default=None, allowed=NONE | number("(0, inf)"))

    weights_: dict[str, float] = fitted()
    results_: dict[str, list[str] | list[float]] = fitted()  #: the columns of `leaderboard_`
    oof_prediction_: np.ndarray = fitted()
    oof_decision_function_: np.ndarray = fitted()

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from a table. With `groups`, a group's rows stay in one fold."""
        with self.fitting() as draft:
            draft.learn(*draft.read_training(X, y, sample_weight, groups=groups))
        return self

    def plan(self, run: Run[_Chosen]) -> None:
        """Cross-validate the candidates, and choose their weights."""
        start = time.monotonic()
        folds_end, fits_end = (
            self.time_limit and start + share * self.time_limit for share in (_FOLDS_END, _FITS_END)
        )
        folds = self._folds(run)
        trials = Trials(
            [Trial(*pair) for pair in self._candidates(run.data).items()], run.data, self._loss_on
        )
        with progress_bar("Cross-validating", len(folds) * len(trials.trials), bool(self.verbose)) as show:
            trials.run(folds, Turn(self.seed_, -1).seed, folds_end, lambda: show({}))
        if not trials.remaining and fits_end and any(trial.outcome == OUT_OF_TIME for trial in trials.trials):
            last_resort = Trial("boosting", BoosterUntil(default_booster(run.data), fits_end))
            self.weights_, run.state = {"boosting": 1.0}, _Chosen([last_resort], None)
            return self._report(run, trials, np.empty((0, run.n_outputs)))
        if not trials.remaining:
            raise ValueError(
                " ".join(["No candidate finished.", *(f"{t.name}: {t.outcome}" for t in trials.trials)])
            )

        for trial in trials.trials:
            if trial.outcome not in ("", DROPPED, OUT_OF_TIME):
                warnings.warn(f"The candidate {trial.name!r} is left out. {trial.outcome}", stacklevel=2)

        outputs, rows = trials.out_of_fold(trials.remaining)
        weights = select(outputs, rows, self._loss_on, head_start(len(rows)))
        ranked = sorted(zip(trials.remaining, weights.tolist(), strict=True), key=lambda pair: -pair[1])
        self.weights_ = {trial.name: weight for trial, weight in ranked if weight}

        parts = np.concatenate([np.full(len(tested), fold) for fold, tested in enumerate(trials.tested)])
        parts = parts if parts.any() else np.arange(len(parts)) % 2
        self._report(run, trials, nested_blend(outputs, rows, parts, self._loss_on))

        chosen = [trial for trial, weight in ranked if weight]
        seconds_left = fits_end - time.monotonic() if fits_end else math.inf
        allowance = seconds_left / (sum(trial.first_seconds for trial in chosen) or 1e-3)
        run.state = _Chosen(chosen, fits_end, max(allowance, 1.0))

    def fast_learner(self, data: Data) -> None:
        self.names_ = list(self.weights_)

    def fit_member(self, run: Run[_Chosen], turn: Turn, out: np.ndarray | None) -> Member:
        """Fit a chosen candidate on all rows or, if time runs out, keep its first fold's model."""
        trial = run.state.trials[turn.index]
        try:
            with threads(None, run.state.deadline):
                check_cancelled()
                return trial.candidate.fit_all(
                    trial.candidate.table(run.data), turn.seed, run.state.allowance
                )
        except CancelledError:
            check_cancelled()
            assert trial.first_member is not None
            return trial.first_member

    def vote(self, run: Run, output: None) -> float:
        return self.weights_[self.names_[len(run.members)]]

    def learner_name(self, index: int) -> str:
        return repr(self.names_[index])

    def _candidates(self, data: Data) -> dict[str, Candidate]:
        # A pilot splits part of a fold: by its groups if it has any, or by a splitter that suits any rows.
        is_usable = hasattr(self.cv, "get_n_splits") and not hasattr(self.cv, "test_fold")
        splitter = cast(Splitter, self.cv) if is_usable and "groups" not in data.row_arrays else None
        given = {name: Candidate(learner) for name, learner in self.checked_learners().items()}
        defaults = default_candidates(data, splitter)
        return {
            name: one
            for name, one in (defaults | given).items()
            if name in given or name not in dict(self.estimators)
        }

    def _folds(self, run: Run) -> list[Split]:
        """The one that learns from most rows comes first. A large table needs fewer."""
        n_rows, groups = len(run.data), checked_groups(run.data.row_arrays.get("groups"))
        cv = (5 if n_rows < 10_000 or n_rows > 150_000 else 3) if self.cv is None else self.cv
        folds = sorted(
            folds_of(cv, run.data, groups, run.present, self.seed_), key=lambda fold: -len(fold[0])
        )
        return folds[:1] if self.cv is None and n_rows > 150_000 else folds

    def _loss_on(self, data: Data) -> Callable[[np.ndarray], tuple[float, ...]]:
        loss = plain_loss(data)
        if self.scoring is None:
            return loss
        scorer = scorer_on(self.scoring, data)
        lacks_a_class = data.classes is not None and len(np.unique(data.y)) < len(data.classes)

        def by_scorer(output: np.ndarray) -> tuple[float, ...]:
            """Where the scorer has no value, as for rows that lack a rare class, the plain loss decides."""
            score = math.nan if lacks_a_class else float(scorer(with_known_scores(self, data.X, output)))
            return math.inf if math.isnan(score) else -score, *loss(output)

        return by_scorer

    def _report(self, run: Run, trials: Trials, blended: np.ndarray) -> None:
        def score(output: np.ndarray, rows: Data) -> float:
            loss = self._loss_on(rows)(output)[0]
            if loss == math.inf:
                return math.nan
            return -math.sqrt(loss) if self.scoring is None and rows.classes is None else -loss

        tested = np.concatenate([np.arange(0), *trials.tested])
        overall = score(blended, run.data.take(tested)) if len(tested) else math.nan
        table = [("blend", overall, 1.0, len(trials.tested), math.nan, "")]
        for trial in trials.trials:
            n_folds, found = min(len(trial.outputs), len(trials.tested)), math.nan
            if n_folds:
                (output,), rows = trials.out_of_fold([trial])
                found = score(output, rows)
            table.append(
                (trial.name, found, self.weights_.get(trial.name, 0.0), n_folds, trial.seconds, trial.outcome)
            )
        columns = "model", "score", "weight", "folds", "seconds", "note"
        self.results_ = dict(zip(columns, map(list, zip(*table, strict=True)), strict=True))
        for_every_row = np.full((len(run.present), blended.shape[1]), np.nan)
        for_every_row[np.flatnonzero(run.present)[tested]] = blended
        if run.data.classes is None:
            self.oof_prediction_ = for_every_row[:, 0]
        else:
            self.oof_decision_function_ = for_every_row

    @property
    def leaderboard_(self) -> "pd.DataFrame":
        """The blend and each candidate, best first. By default the score is minus the log loss or RMSE."""
        import pandas as pd

        self._check_fitted()
        return pd.DataFrame(self.results_).set_index("model").sort_values(["folds", "score"], ascending=False)


@estimator_class
class AutoEnsembleClassifier(Classifier, AutoEnsemble):
    """The best classifier in one call: different models on shared folds, blended by greedy selection.

    The result is the weighted mean of the chosen models, each fitted on all rows (Caruana et al., 2004).

    oof_decision_function_ : held-out probabilities of the blend, under weights that other folds chose.
    """

    class_weight: ClassWeight = setting(default=None, allowed=CLASS_WEIGHT)


@estimator_class
class AutoEnsembleRegressor(Regressor, AutoEnsemble):
    """The best regressor in one call: different models on shared folds, blended by greedy selection.

    The result is the weighted mean of the chosen models, each fitted on all rows (Caruana et al., 2004).

    oof_prediction_ : the blend's predictions for held-out rows, under weights that other folds chose.
    """
