"""Gradient boosting: each worker runs the ordinary fit on its shard, with every sum over all shards."""

import copy
import functools
import itertools
from typing import Any

import attrs
import numpy as np
from dask.delayed import Delayed, delayed
from distributed import Client, Future

from ensemble_kit.core.settings import is_auto
from ensemble_kit.data.duplicates import LEAST_GROUPS
from ensemble_kit.data.limits import MAX_ROWS, check_limit
from ensemble_kit.data.workers import Workers
from ensemble_kit.distributed.copies import find_first_copies
from ensemble_kit.distributed.lockstep import run_in_step
from ensemble_kit.distributed.partitions import Partition, shared
from ensemble_kit.distributed.refusals import MAX_BINS
from ensemble_kit.distributed.shard import Packed, Packing, concatenate
from ensemble_kit.distributed.survey import Survey, survey_table
from ensemble_kit.distributed.tasks import RunningTask, fitted_state, holding, progress, worker_addresses
from ensemble_kit.ensembles.gradient_boosting import GradientBoosting
from ensemble_kit.jit.parallel import threads


def fit_boosting(
    client: Client, model: GradientBoosting, seed: int, training: list[Partition],
    validation: list[Partition] | None,
) -> dict[str, Any]:  # fmt: skip
    """The fitted attributes."""
    model = copy.copy(model)
    model.random_state = seed
    if model.estimator is None and is_auto(model.max_bins):
        model.max_bins = MAX_BINS
    survey, reader = survey_table(client, model.validator(), training, sketching=True)
    check_limit(survey.n_rows, MAX_ROWS, "rows")
    given = {name: key for name in ("offset", "exposure") if (key := getattr(model, name)) is not None}
    exact = [survey.schema.locate([key], name)[0] for name, key in given.items()]
    max_bins = getattr(model if model.estimator is None else model.estimator, "max_bins", MAX_BINS)
    packing, addresses = Packing.plan(survey, reader, max_bins, exact), worker_addresses(client)
    # Few enough shards that each has validation rows to give, after keeping one of each class.
    shards_per_row = model.validation_fraction / (len(survey.class_weights) + 1)
    n_shards = max(1, min(len(addresses), int(survey.n_rows * shards_per_row)))
    held_out = []
    if validation is not None:
        validator = attrs.evolve(model.validator(), schema=survey.schema, classes=survey.classes)
        other, reader = survey_table(client, validator, validation)
        n_shards = min(n_shards, other.n_rows)
        held_out.append((_pack(attrs.evolve(packing, reader=reader), validation, other, False)[0], other))
    has_categories = any(column.kind == "category" for column in survey.schema.columns)
    holds_out = has_categories or is_auto(model.n_estimators) or bool(model.n_iter_no_change)
    parts, hashes = _pack(packing, training, survey, hashing=holds_out)
    firsts = find_first_copies(hashes, survey.starts) if holds_out else []

    with holding([]) as shards, progress(client, model) as show:
        with holding(client.compute(parts + firsts)) as held:
            parts, firsts = [*map(delayed, held[: len(parts)])], [*map(delayed, held[len(parts) :])]
            with holding(client.compute([*map(delayed(_count_originals), firsts, survey.starts)])) as counts:
                n_originals = sum(client.gather(counts))
            if LEAST_GROUPS <= n_originals < survey.n_rows:
                n_shards = max(1, min(n_shards, int(n_originals * shards_per_row / 4)))  # Sizes are random.
                pieces = map(delayed(_split_by_copy, nout=n_shards), parts, firsts, [n_shards] * len(parts))
                tables = [[list(some) for some in zip(*pieces, strict=True)]]
            else:
                tables = [_split_evenly(parts, survey, n_shards)]
            tables += [_split_evenly(*table, n_shards) for table in held_out]
            shards += _place(client, tables, addresses)
        return run_in_step(client, functools.partial(_learn, model, packing), shards, show)


def _pack(
    packing: Packing, partitions: list[Partition], survey: Survey, hashing: bool
) -> tuple[list[Delayed], list[Delayed]]:
    """Each partition as `Packed` and, if `hashing`, as `RowHashes`."""
    node, pack = shared(packing), delayed(Packing.pack, nout=2)
    packed = [pack(node, partitions[number], n, hashing) for number, n in sorted(survey.sizes.items())]
    return [pair[0] for pair in packed], [pair[1] for pair in packed]


def _count_originals(first: np.ndarray, start: int) -> int:
    return int(np.count_nonzero(first == np.arange(start, start + len(first))))


def _split_evenly(parts: list[Delayed], survey: Survey, n_shards: int) -> list[list[Delayed]]:
    """The pieces of each shard, which are an equal run of the rows."""
    edges, starts = [survey.n_rows * edge // n_shards for edge in range(n_shards + 1)], survey.starts
    return [
        [
            delayed(Packed.take)(part, slice(max(first - start, 0), last - start))
            for part, (start, stop) in zip(parts, itertools.pairwise(starts), strict=True)
            if start < last and stop > first
        ]
        for first, last in itertools.pairwise(edges)
    ]


def _split_by_copy(rows: Packed, first: np.ndarray, n_shards: int) -> list[Packed]:
    """A piece for each shard. All copies of a row go to one, which can then keep them together."""
    shards = (first * ((5**0.5 - 1) / 2) % 1 * n_shards).astype(int)  # Fibonacci hashing.
    rows = rows._replace(first_copy=first)
    return [rows.take(np.flatnonzero(shards == shard)) for shard in range(n_shards)]


def _place(client: Client, tables: list[list[list[Delayed]]], addresses: list[str]) -> list[Future]:
    """Join each shard's pieces of each table, on its own worker."""
    with holding(client.compute([piece for table in tables for some in table for piece in some])) as pieces:
        computed = iter(pieces)
        futures = [[[next(computed) for _ in some] for some in table] for table in tables]
        return [
            client.submit(_join, list(shard), workers=[address], allow_other_workers=True, pure=False)
            for shard, address in zip(zip(*futures, strict=True), addresses, strict=False)
        ]


def _join(tables: list[list[Packed]]) -> list[Packed]:
    return [*map(concatenate, tables)]


def _learn(
    model: GradientBoosting,
    packing: Packing,
    shard: list[Packed],
    workers: Workers,
    first: RunningTask | None,
) -> dict[str, Any] | None:
    if first:
        first.reports = bool(model.verbose)
    data, *held_out = (packing.unpack(rows, workers) for rows in shard)
    draft = copy.copy(model)
    draft.verbose, draft.callback = 0, first.after_round if first and model.verbose else None
    with threads(model.n_jobs):
        draft.learn(data, validation=held_out[0] if held_out else None)
    if first is None:
        return None
    first.report()
    return fitted_state(draft)
