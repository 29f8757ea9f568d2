"""Out-of-bag scores: each row is judged only by the members whose draw left it out."""

import zlib
from typing import Any

import numpy as np

from ensemble_kit.core.aggregation import one_hot, top_class
from ensemble_kit.core.descent import flat
from ensemble_kit.core.ensemble import Ensemble
from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.permutation import Permutable
from ensemble_kit.core.run import Run, Turn
from ensemble_kit.core.sampling import Bag
from ensemble_kit.core.settings import BOOLEAN, fitted, having, setting
from ensemble_kit.data.validation import OWN_WEIGHTS
from ensemble_kit.protocols import Member


@estimator_class
class OutOfBag(Permutable, Ensemble):
    """An ensemble whose `start` gives each member a `Bag`. Rows never left out are NaN and are not scored."""

    oob_score: Any = setting(default=False, allowed=BOOLEAN | having("a metric", "__call__"))

    bags_: list[Bag] = fitted()
    absent_rows_: np.ndarray = fitted()  #: the rows of weight 0, which bags do not count
    rows_checksum_: int = fitted()
    oob_score_: float = fitted()
    oob_prediction_: np.ndarray = fitted()
    oob_decision_function_: np.ndarray = fitted()

    @property
    def counts_votes(self) -> bool:
        return getattr(self, "voting_", None) == "hard"

    def drawn_rows(self, bag: Bag) -> np.ndarray:
        rows, counts = (
            np.delete(np.arange(bag.n_rows + len(self.absent_rows_)), self.absent_rows_),
            bag.counts(),
        )
        if counts is not None and not counts.any():
            raise AttributeError(
                "estimators_samples_ is not known for members that were fitted on a cluster: each drew from "
                "a shuffled group of rows, whose positions in the whole table are not kept."
            )
        return rows if counts is None else np.repeat(rows, counts)

    def start(self, run: Run) -> None:
        checksum = zlib.crc32(np.ascontiguousarray(run.data.y).data, zlib.crc32(run.present.data))
        self.rows_checksum_ = checksum if getattr(self, "rows_checksum_", checksum) == checksum else -1
        self.absent_rows_ = np.flatnonzero(~run.present)
        for name in ("oob_score_", "oob_prediction_", "oob_decision_function_"):
            vars(self).pop(name, None)
        if self.oob_score:
            if self.rows_checksum_ != checksum:
                raise ValueError(
                    "oob_score needs every warm start to be on the same rows, in the same order."
                )
            if self.bags_[0].counts() is None:
                raise ValueError(
                    "oob_score needs rows that are left out: set bootstrap=True, or max_samples below 1."
                )
            run.scores, run.state = np.zeros((len(run.data), run.n_outputs)), np.zeros(len(run.data))

    def hold_out(self, run: Run, turn: Turn, member: Member) -> Any:
        rows = self.bags_[turn.index].left_out(run.data) if self.oob_score else None
        if rows is None:
            return None
        output = member.output(run.data.take(rows))
        return rows, one_hot(top_class(output), run.n_outputs) if self.counts_votes else output

    def update(self, run: Run, output: Any, weight: float) -> None:
        if output is not None:
            rows, values = output
            for column in range(run.n_outputs):
                run.scores[:, column][rows] += values[:, column]
            run.state[rows] += 1

    def finish(self, run: Run) -> None:
        self.bags_ = self.bags_[: len(run.members)]
        if not self.oob_score:
            return
        from sklearn.metrics import accuracy_score, r2_score

        data, is_judged = run.data, run.state > 0
        means = run.scores[is_judged] / run.state[is_judged, None]
        for_all_rows = np.full((len(run.present), run.n_outputs), np.nan)
        for_all_rows[np.flatnonzero(run.present)[is_judged]] = means
        if data.classes is None:
            self.oob_prediction_, metric = flat(for_all_rows), r2_score
            y, predicted = data.y[is_judged], flat(means)
        else:
            self.oob_decision_function_, metric = for_all_rows, accuracy_score
            labels = data.classes if callable(self.oob_score) else np.arange(len(data.classes))
            y, predicted = labels[data.y[is_judged]], labels[top_class(means)]
        metric = self.oob_score if callable(self.oob_score) else metric
        given = data.memo.get(OWN_WEIGHTS, data.weights)[is_judged]  # As in `score`, without `class_weight`.
        weights = {"sample_weight": given} if len(given) and given.min() != given.max() else {}
        self.oob_score_ = float(metric(y, predicted, **weights)) if is_judged.any() else np.nan
