"""Threads that spin between the short kernels of a Python loop, and share the tasks of each."""

from concurrent.futures import Future

import numpy as np

from ensemble_kit.jit.compiling import HAS_CLOSURES, Function, inline, inner, kernel
from ensemble_kit.jit.instructions import call_back, closure_of
from ensemble_kit.jit.parallel import WaitingThreads, background, n_threads, offer_waiting_threads
from ensemble_kit.jit.trials import ThreadTrials
from ensemble_kit.jit.work_sharing import (
    CALLBACK,
    IS_IDLE,
    JOB,
    SESSION,
    claim,
    finish,
    n_tasks_of,
    new_job_state,
    next_ticket,
    post,
    wait_until_finished,
)


class SpinningThreads:
    """Up to `size` threads, the caller included. They end after about a millisecond without a job."""

    def __init__(self, size: int) -> None:
        self.size, self.job_state = size, new_job_state(size)
        self.job_state[IS_IDLE] = 1
        self._threads: list[Future[None]] = []
        self._trials = ThreadTrials()

    def next_round(self) -> None:
        """Call it as each round of the loop starts. The threads then serve only while that saves time."""
        if self.size > 1 and not self._trials.next_round():
            self._dismiss()

    def wake(self) -> None:
        """Start the threads, unless they are spinning already."""
        size = min(self.size, n_threads()) if self._trials.uses_threads else 1
        if size > 1 and HAS_CLOSURES and (not self._threads or any(map(Future.done, self._threads))):
            self._dismiss()
            session = int(self.job_state[SESSION])
            self._threads = [background(_serve, self.job_state, session, i) for i in range(1, size)]
            offer_waiting_threads(WaitingThreads(self.job_state, size, self._dismiss))

    def _dismiss(self) -> None:
        self.job_state[SESSION] += 1
        self._threads = []


@kernel
def _serve(job_state: np.ndarray, session: int, thread: int) -> None:
    ticket = next_ticket(job_state, 0, session)
    while ticket:
        for turn in range(n_tasks_of(ticket)):
            task = (thread + turn) % n_tasks_of(ticket)  # Its own first, whose data its cache still holds.
            if claim(job_state, ticket, task):
                call_back(job_state[JOB + 1], job_state[JOB + 2], task)
                finish(job_state, ticket, task)
        ticket = next_ticket(job_state, ticket, session)


def shared(function: Function) -> Function:
    """From `function(job, task)`, make `run(job, job_state, n_tasks)` for kernels to call.

    That does each task, with the help of any threads that wait on `job_state`. One task needs no `job_state`.
    """
    compiled = inner(function)
    closure = closure_of(compiled)

    def run(job: tuple[object, ...], job_state: np.ndarray, n_tasks: int) -> None:
        ticket = 0
        if n_tasks > 1 and HAS_CLOSURES:
            job_state[JOB], (job_state[JOB + 1], job_state[JOB + 2]) = CALLBACK, closure((job,))
            ticket = post(job_state, n_tasks)
        for task in range(n_tasks):
            if not ticket or claim(job_state, ticket, task):
                compiled(job, task)
                if ticket:
                    finish(job_state, ticket, task)
        wait_until_finished(job_state, ticket)

    run.__qualname__ = f"{function.__name__}_shared"  # Machine code is linked by name.
    return inline(run)
