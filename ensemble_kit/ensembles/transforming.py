"""What voting and stacking share: their members' answers can be the features of another model."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from ensemble_kit.core import Ballot
from ensemble_kit.data.dataset import Data
from ensemble_kit.ensembles.named import NamedEnsemble
from ensemble_kit.ensembles.routing import RoutingEnsemble
from ensemble_kit.jit.parallel import threads


class TransformingEnsemble(TransformerMixin, NamedEnsemble, RoutingEnsemble):
    def given_learners(self) -> list[object]:
        return list(self.named_estimators.values())

    def member_outputs(self, data: Data) -> np.ndarray:
        """(n, members, k)."""
        with threads(self.n_jobs):
            return Ballot(self.committee_, data).side_by_side().reshape(len(data), len(self.names_), -1)

    def output_names(self, width: int) -> list[str]:
        """Names for `width` columns of each member."""
        suffixes = range(width) if width > 1 else [""]
        return [f"{type(self).__name__.lower()}_{name}{end}" for name in self.names_ for end in suffixes]

    def input_names(self, given: Sequence[str] | None) -> list[str]:
        self._check_fitted()
        known = list(getattr(self, "feature_names_in_", ()))
        if given is None:
            return known or [f"x{position}" for position in range(self.n_features_in_)]
        if len(given) != self.n_features_in_ or (known and known != list(given)):
            expected = f"the columns that fit saw, {known[:20]}" if known else f"{self.n_features_in_} names"
            raise ValueError(f"input_features must be {expected}.")
        return list(given)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
