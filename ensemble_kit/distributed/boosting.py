"""Gradient boosting: each worker runs the ordinary fit on its shard, with every sum over all shards."""

import copy
import functools
from typing import Any

import attrs
import numpy as np
from dask.delayed import delayed
from distributed import Client, Future

from ensemble_kit.core.settings import is_auto
from ensemble_kit.data.limits import MAX_ROWS, check_limit
from ensemble_kit.distributed.exchange import Exchange
from ensemble_kit.distributed.lockstep import run_in_step
from ensemble_kit.distributed.partitions import Partition, shared
from ensemble_kit.distributed.refusals import MAX_BINS
from ensemble_kit.distributed.shard import Packed, Packing, join
from ensemble_kit.distributed.survey import Survey, survey_table
from ensemble_kit.distributed.tasks import RunningTask, fitted_state, holding, progress, worker_addresses
from ensemble_kit.jit.parallel import threads


def fit_boosting(
    client: Client, model: Any, seed: int, training: list[Partition], validation: list[Partition] | None
) -> dict[str, Any]:
    """The fitted attributes."""
    model = copy.copy(model)
    model.random_state = seed
    if model.estimator is None and is_auto(model.max_bins):
        model.max_bins = MAX_BINS
    survey, reader = survey_table(client, model.validator(), training, sketching=True)
    check_limit(survey.n_rows, MAX_ROWS, "rows")
    given = {name: key for name in ("offset", "exposure") if (key := getattr(model, name)) is not None}
    exact = [survey.schema.locate([key], name)[0] for name, key in given.items()]
    max_bins = (model if model.estimator is None else model.estimator).max_bins
    tables = [(training, survey, Packing.plan(survey, reader, max_bins, exact))]
    # Enough that each shard has validation rows to give, after keeping one of each class.
    n_shards = int(survey.n_rows * model.validation_fraction / (len(survey.class_weights) + 1))
    if validation is not None:
        validator = attrs.evolve(model.validator(), schema=survey.schema, classes=survey.classes)
        survey, reader = survey_table(client, validator, validation)
        tables.append((validation, survey, attrs.evolve(tables[0][2], reader=reader)))
        n_shards = min(n_shards, survey.n_rows)
    homes = worker_addresses(client)[: max(1, n_shards)]
    with holding([]) as shards, progress(client, model) as show:
        _deal(client, tables, homes, shards)
        return run_in_step(client, functools.partial(_learn, model, tables[0][2]), shards, show)


def _deal(
    client: Client,
    tables: list[tuple[list[Partition], Survey, Packing]],
    homes: list[str],
    shards: list[Future],
) -> None:
    """Pack each partition where it lies, and cut each table into equal runs of rows, one for each home."""
    cuts: list[list[Any]] = [[] for _ in homes]
    with holding([]) as held:
        for partitions, survey, packing in tables:
            node, sizes = shared(packing), sorted(survey.sizes.items())
            parts = client.compute(
                [delayed(Packing.pack)(node, partitions[number], n) for number, n in sizes]
            )
            held += parts
            starts = np.cumsum([0, *(n for _, n in sizes)]).tolist()
            for rank, cut in enumerate(cuts):
                first, last = (survey.n_rows * edge // len(homes) for edge in (rank, rank + 1))
                inside = [i for i in range(len(parts)) if starts[i] < last and starts[i + 1] > first]
                spans = [slice(max(first - starts[i], 0), last - starts[i]) for i in inside]
                cut.append([[parts[i] for i in inside], spans])
        for cut, home in zip(cuts, homes, strict=True):
            shards.append(client.submit(_shard, cut, workers=[home], allow_other_workers=True, pure=False))


def _shard(cut: list[Any]) -> list[Packed]:
    return [join(parts, spans) for parts, spans in cut]


def _learn(
    model: Any, packing: Packing, shard: list[Packed], exchange: Exchange, first: RunningTask | None
) -> dict[str, Any] | None:
    if first:
        first.reports = bool(model.verbose)
    data, *held_out = (packing.unpack(rows, exchange) for rows in shard)
    draft = copy.copy(model)
    draft.verbose, draft.callback = 0, first.after_round if first and model.verbose else None
    with threads(model.n_jobs):
        draft.learn(data, validation=held_out[0] if held_out else None)
    if first is None:
        return None
    first.report()
    return fitted_state(draft)
