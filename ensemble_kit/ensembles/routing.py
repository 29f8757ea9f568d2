"""A `fit` that passes more arguments on to the members."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from ensemble_kit.core import Ensemble
from ensemble_kit.core.metadata import with_metadata, with_requests
from ensemble_kit.data.containers import Table


class RoutingEnsemble(Ensemble):
    def given_learners(self) -> list[object]:
        return [getattr(self, "estimator", None)]

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, **metadata: Any) -> Self:
        """Learn from a table. Weights are relative, and a row of weight 0 is an absent row.

        Under scikit-learn's metadata routing, other arguments go to each learner that asked for them with
        `set_fit_request`. One that has a value for each row is cut to the member's rows.
        """
        with self.fitting() as draft:
            data, present = draft.read_training(X, y, sample_weight)
            draft.learn(with_metadata(data, present, self.given_learners(), metadata), present)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        return with_requests(super().get_metadata_routing(), self.given_learners())
