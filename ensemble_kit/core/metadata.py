"""scikit-learn's metadata routing: more arguments of `fit`, which go to the learners that ask for them."""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
import sklearn
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from ensemble_kit.data.dataset import Data

METADATA = "metadata"  #: the key of a `Metadata` in `Data.row_arrays`


@attrs.frozen(eq=False)
class Metadata:
    """Arguments by name. Indexing takes some rows of those that have a value for each row."""

    per_row: dict[str, Any]
    others: dict[str, Any]

    def __getitem__(self, rows: np.ndarray | slice) -> "Metadata":
        return Metadata({name: _safe_indexing(v, rows) for name, v in self.per_row.items()}, self.others)

    def keywords_for(self, learner: object) -> dict[str, Any]:
        given = self.per_row | self.others
        return _routed(learner, {name: given[name] for name in requested_names([learner]) & given.keys()})


def _routed(learner: object, given: dict[str, Any]) -> dict[str, Any]:
    router = MetadataRouter(owner="the ensemble")
    router.add(learner=learner, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    return dict(router.route_params(caller="fit", params=given).learner.fit)


def _requested(routing: MetadataRequest | MetadataRouter, method: str) -> set[str]:
    if isinstance(routing, MetadataRequest):
        requests = getattr(routing, method).requests.items()
        names = (name if alias is True else alias for name, alias in requests)
        return {name for name in names if isinstance(name, str) and name.isidentifier()}
    calls = ((route.router, pair) for _, route in routing for pair in route.mapping)
    return {name for inner, pair in calls if pair.caller == method for name in _requested(inner, pair.callee)}


def requested_names(learners: Iterable[object]) -> set[str]:
    """The names under which some learners, or any estimators inside them, ask for arguments of `fit`."""
    if not sklearn.get_config()["enable_metadata_routing"]:
        return set()
    return {name for learner in learners for name in _requested(get_routing_for_object(learner), "fit")}


def routes_weights(learner: object) -> bool:
    """Whether a learner such as a pipeline asks for weights, and each step has said if it wants them."""
    try:
        return "sample_weight" in requested_names([learner]) and bool(_routed(learner, {"sample_weight": 1}))
    except UnsetMetadataPassedError:
        return False


def with_requests(own: MetadataRequest, learners: Iterable[object]) -> MetadataRequest:
    """An ensemble's requests, with those of its learners where it has made none of its own."""
    requests = get_routing_for_object(own)  # A copy.
    for name in requested_names(learners):
        if requests.fit.requests.get(name) is None:
            requests.fit.add_request(param=name, alias=True)
    return requests


def with_metadata(data: Data, present: np.ndarray, learners: Iterable[object], given: dict[str, Any]) -> Data:
    """The rows with those arguments attached, each of which a learner must have asked for."""
    given = {name: value for name, value in given.items() if value is not None}
    if not given:
        return data
    if unwanted := sorted(given.keys() - requested_names(learners)):
        raise TypeError(
            f"fit got the argument {unwanted[0]!r}, which no learner asked for. To pass it on, call "
            "sklearn.set_config(enable_metadata_routing=True), and then the learner's set_fit_request."
        )
    per_row = {name: value for name, value in given.items() if _length(value) == len(present)}
    metadata = Metadata(per_row, {name: value for name, value in given.items() if name not in per_row})
    arrays: dict[str, Any] = {METADATA: metadata[np.flatnonzero(present)]}
    return attrs.evolve(data, row_arrays=data.row_arrays | arrays)


def _length(value: object) -> int | None:
    return len(value) if isinstance(value, list | tuple) else next(iter(getattr(value, "shape", ())), None)
