"""Bagging and forests: the rows are shuffled into groups, and each group trains its share of the members."""

import copy
import math
from concurrent.futures import CancelledError
from typing import Any

import attrs
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.delayed import delayed
from distributed import Client, Future, Reschedule

from ensemble_kit.core import Turn
from ensemble_kit.core.committee import Committee
from ensemble_kit.data.containers import Table, take_rows
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.limits import MAX_ROWS
from ensemble_kit.distributed.partitions import Partition, Reader, shared
from ensemble_kit.distributed.refusals import refuse
from ensemble_kit.distributed.survey import Survey, survey_table
from ensemble_kit.distributed.tasks import (
    RunningTask,
    fitted_state,
    holding,
    progress,
    watch,
    worker_addresses,
)
from ensemble_kit.ensembles.bagging import Bagging
from ensemble_kit.jit.parallel import threads

# In fewer rows, trees treat some categories differently, and such trees cannot be packed with the others.
_LEAST_GROUP_ROWS = 100
_MEMORY_SHARE = 1 / 6  # For a group's raw rows: its pieces, their join, the bins and the trees all need room.

Piece = tuple[Table, np.ndarray, np.ndarray]


def fit_bagging(client: Client, model: Bagging, seed: int, partitions: list[Partition]) -> dict[str, Any]:
    """The fitted attributes."""
    survey, reader = survey_table(client, model.validator(), partitions)
    addresses = worker_addresses(client)
    n_groups = _count_groups(client, survey, model.n_estimators, len(addresses))
    node, splits, n_before = shared(reader), [], 0
    for number, n_rows in sorted(survey.sizes.items()):
        splits.append(
            delayed(_split, nout=n_groups)(node, partitions[number], n_rows, n_before, n_groups, seed)
        )
        n_before += n_rows
    with holding([]) as fits, progress(client, model) as show:
        with holding(
            client.compute([split[group] for group in range(n_groups) for split in splits])
        ) as pieces:
            for group in range(n_groups):
                share = copy.copy(model)
                share.n_estimators = len(range(group, model.n_estimators, n_groups))
                share.random_state = Turn(seed, group).seed
                own = pieces[group * len(splits) : (group + 1) * len(splits)]
                earlier: Future | None = fits[group - len(addresses)] if group >= len(addresses) else None
                placing = {"workers": [addresses[group % len(addresses)]], "allow_other_workers": True}
                fits.append(client.submit(_learn, share, reader, own, earlier, pure=False, **placing))
        for _ in watch(client, fits, show):
            pass
        return _merge(client.gather(fits), seed)


def _count_groups(client: Client, survey: Survey, n_members: int, n_workers: int) -> int:
    """One for each worker, or more if a worker could not hold its share."""
    limits = [worker["memory_limit"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]
    room = min(filter(None, limits), default=math.inf) * _MEMORY_SHARE
    n_needed = math.ceil(max(survey.n_bytes / room, survey.n_rows / MAX_ROWS))
    if n_needed > n_members:
        refuse(
            f"n_estimators={n_members}",
            f"the rows fill {n_needed} groups of the size that a worker can hold, and each needs a member",
        )
    return max(1, min(max(n_needed, n_workers), n_members, survey.n_rows // _LEAST_GROUP_ROWS))


def _split(
    reader: Reader, partition: Partition, n_rows: int, n_before: int, n_groups: int, seed: int
) -> list[Piece]:
    """Assign the shuffled rows to the groups in turn, class by class, so that a rare class is spread out."""
    data = reader.read_again(partition, n_rows)
    random = np.random.default_rng([seed, partition[0]])
    order = random.permutation(n_rows)
    if data.classes is not None:
        # Rotate the order, or each partition's first class would start in the same group.
        order = np.roll(order[np.argsort(data.y[order], kind="stable")], random.integers(n_rows))
    groups = (np.sort(order[(group - n_before) % n_groups :: n_groups]) for group in range(n_groups))
    return [(take_rows(data.X, rows), data.y[rows], data.weights[rows]) for rows in groups]


def _learn(model: Bagging, reader: Reader, pieces: list[Piece], earlier: object) -> dict[str, Any]:
    """`earlier` only makes this task wait, so that a worker holds one group at a time."""
    task, (tables, y, weights) = RunningTask(reports=bool(model.verbose)), zip(*pieces, strict=True)
    X = (
        concat(list(tables), ignore_index=True)
        if isinstance(tables[0], pd.DataFrame)
        else np.concatenate(tables)
    )
    assert reader.validator.schema is not None
    data = Data(
        X, reader.validator.schema, np.concatenate(y), reader.validator.classes, np.concatenate(weights)
    )
    model = copy.copy(model)
    model.callback, model.verbose = task.after_round, 0
    try:
        with threads(task.worker.state.nthreads), threads(model.n_jobs):
            model.learn(data)
        task.report()
    except CancelledError:
        raise Reschedule from None  # Not an error: if this worker is only closing, another is to take over.
    # Positions in the group would pass for positions in X, so the bags keep only their features.
    no_rows: dict[str, Any] = {
        "bootstrap": None,
        "n_rows": 1,
        "size": 1,
        "sampled": np.zeros(1, dtype=np.uint8),
    }
    model.bags_ = [attrs.evolve(bag, weighted=None, **no_rows) for bag in model.bags_]
    return fitted_state(model)


def _merge(fits: list[dict[str, Any]], seed: int) -> dict[str, Any]:
    committees = [fit["committee_"] for fit in fits]
    return fits[0] | {
        "seed_": seed,
        "committee_": Committee(
            tuple(member for committee in committees for member in committee.members),
            np.concatenate([committee.weights for committee in committees]),
        ),
        "history_": {
            name: np.concatenate([fit["history_"][name] for fit in fits]) for name in fits[0]["history_"]
        },
        "bags_": [bag for fit in fits for bag in fit["bags_"]],
        "rows_checksum_": -1,
    }
