"""Long tasks, from both ends: the client holds and watches them, and they report and notice being dropped."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, get_worker, wait
from distributed.utils import sync

from ensemble_kit.core import Ensemble
from ensemble_kit.core.progress import progress_bar
from ensemble_kit.core.run import Round

_POLL_SECONDS = 0.2
_SECONDS_FOR_A_WORKER = 60


@contextlib.contextmanager
def holding(futures: list[Future]) -> Iterator[list[Future]]:
    """Let go of the futures on the way out. A traceback, as after Ctrl-C, would else keep their tasks."""
    try:
        yield futures
    finally:
        for future in futures:
            future.release()


def worker_addresses(client: Client) -> list[str]:
    while not (addresses := sorted(client.nthreads())):
        client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
    return addresses


def watch(client: Client, futures: list[Future], show: Callable[[list[Future]], None]) -> Iterator[None]:
    """Yield at intervals, until all tasks are done. A task's error is raised at once."""
    while True:
        pending = [future for future in futures if not future.done()]
        for future in futures:
            if future.status in ("error", "cancelled"):
                future.result()
        show(futures)
        if not pending:
            return
        yield
        with contextlib.suppress(TimeoutError):
            wait(pending, _POLL_SECONDS, "FIRST_COMPLETED")


@contextlib.contextmanager
def progress(client: Client, model: Ensemble) -> Iterator[Callable[[list[Future]], None]]:
    """The bar that `verbose` asks for. Gives a function that brings it up to the rounds that tasks report."""
    n_shown = 0

    def show(futures: list[Future]) -> None:
        nonlocal n_shown
        if model.verbose:
            n_done = sum(client.get_metadata(future.key, {}).get("rounds", 0) for future in futures)
            for _ in range(n_shown, n_done):
                advance({})
            n_shown = max(n_shown, n_done)

    total = None if isinstance(model.n_estimators, str) else model.n_estimators
    with progress_bar(type(model).__name__, total, bool(model.verbose)) as advance:
        yield show


class RunningTask:
    """The task that this thread of a worker is running."""

    def __init__(self, reports: bool = False) -> None:
        self.reports = reports  #: whether a progress bar follows its rounds
        self.worker: Any = get_worker()
        self.key: Any = self.worker.get_current_task()
        self._state = self.worker.state.tasks[self.key]
        self._n_rounds, self._reported = 0, 0.0

    def check_wanted(self) -> None:
        """Dask cannot stop a thread. It marks a task that nobody waits for, even if the client was killed."""
        if self._state.state not in ("executing", "long-running", "resumed") or self.worker.status.name in (
            "closing",
            "closed",
        ):
            raise CancelledError

    def post(self, keys: list[Any], value: Any) -> None:
        """Store metadata on the scheduler, which drops it with the task whose key comes first."""
        self.check_wanted()
        sync(self.worker.loop, self.worker.scheduler.set_metadata, keys=keys, value=value)

    def read(self, keys: list[Any]) -> Any:
        self.check_wanted()
        return sync(self.worker.loop, self.worker.scheduler.get_metadata, keys=keys, default=None)

    def after_round(self, round: Round) -> None:
        """A model's `callback`."""
        self.check_wanted()
        self._n_rounds = round.index + 1
        if time.monotonic() > self._reported + _POLL_SECONDS:
            self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        if self.reports:
            self.post([self.key, "rounds"], self._n_rounds)


def fitted_state(model: Ensemble) -> dict[str, Any]:
    return {name: value for name, value in vars(model).items() if name.endswith("_")}
