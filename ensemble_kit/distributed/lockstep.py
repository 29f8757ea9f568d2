"""Runs one function on every shard at the same time, and starts it again if a worker is lost."""

import collections
import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import attrs
from distributed import Client, Future, secede

from ensemble_kit.data.workers import Workers
from ensemble_kit.distributed.all_reduce import AllReduce
from ensemble_kit.distributed.tasks import RunningTask, holding, watch, worker_addresses
from ensemble_kit.jit.parallel import threads

_MAX_ATTEMPTS = 4
_GRACE_SECONDS = 5.0  # A failing task disconnects first, so its partners can report before it does.

Shard = TypeVar("Shard")
Result = TypeVar("Result")
#: Takes a shard, the workers, and the task if it is the first, whose result counts; otherwise None.
Work = Callable[[Shard, Workers, RunningTask | None], Result | None]


@attrs.frozen
class _Broken:
    reason: str


def run_in_step(
    client: Client, work: Work[Shard, Result], shards: list[Future], show: Callable[[list[Future]], None]
) -> Result:
    """The first shard's result. The shards stay the same whoever holds them, so a restart changes no bit."""
    addresses = worker_addresses(client)[: len(shards)]
    for _ in range(_MAX_ATTEMPTS):
        addresses = _assign_workers(addresses, len(shards), worker_addresses(client))
        keys = [f"boost-{uuid.uuid4().hex}" for _ in shards]
        with holding([]) as futures:
            for shard, key, address in zip(shards, keys, addresses, strict=True):
                # The keys go as one text, or Dask would take them for these tasks' results.
                arguments = work, shard, " ".join(keys) + " ", addresses.count(address)
                futures.append(client.submit(_take_part, *arguments, key=key, workers=[address]))
            outcome = _outcome(client, futures, addresses, show)
        if not isinstance(outcome, _Broken):
            return outcome
        logging.getLogger("ensemble_kit").warning("ensemble_kit: training broke off: %s.", outcome.reason)
    raise RuntimeError(
        f"Training broke off {_MAX_ATTEMPTS} times; the last time, {outcome.reason}. The workers may be "
        "short of memory, or unable to reach each other on ports other than their own: see their logs."
    )


def _assign_workers(addresses: list[str], n_shards: int, workers: list[str]) -> list[str]:
    """A worker for each shard: the same if it is still there, or else the one with the fewest shards."""
    loads = collections.Counter(addresses)
    found = []
    for address in (addresses + [""] * n_shards)[:n_shards]:
        if address not in workers:
            address = min(workers, key=loads.__getitem__)
            loads[address] += 1
        found.append(address)
    return found


def _outcome(
    client: Client, futures: list[Future], addresses: list[str], show: Callable[[list[Future]], None]
) -> Any:
    deadline, broken = float("inf"), None
    for _ in watch(client, futures, show):
        if lost := set(addresses).difference(client.nthreads()):
            return _Broken(f"the worker {min(lost)} was lost")
        if not broken and (broken := _first_broken(futures)):
            deadline = time.monotonic() + _GRACE_SECONDS
        if time.monotonic() > deadline:
            return broken
    return _first_broken(futures) or _result(futures[0])


def _first_broken(futures: list[Future]) -> _Broken | None:
    return next((_result(f) for f in futures if f.status == "finished" and f.type is _Broken), None)


def _result(future: Future) -> Any:
    """If its worker has just died, Dask would wait for ever to run the task there again."""
    while future.status == "finished":
        try:
            return future.result(timeout=_GRACE_SECONDS)
        except TimeoutError:
            continue
    return _Broken("a worker was lost with its result")


def _take_part(
    work: Work[Shard, Result], shard: Shard, all_keys: str, n_on_this_worker: int
) -> Result | _Broken | None:
    task, keys = RunningTask(), all_keys.split()
    secede()  # It waits for other tasks, which may need this worker's threads to start or to get their rows.
    try:
        with (
            AllReduce.between(task, keys) as workers,
            threads(max(1, task.worker.state.nthreads // n_on_this_worker)),
        ):
            return work(shard, workers, task if task.key == keys[0] else None)
    except CancelledError as error:
        return _Broken(f"a connection between workers failed ({error})")
