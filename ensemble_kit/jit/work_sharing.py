"""Work sharing between the threads inside one kernel, for jobs too small to be worth a return to Python.

The main thread posts a job of several tasks and works on it. Workers claim tasks too, but the main thread
waits only for tasks that have been claimed, so a worker that is not scheduled delays nothing.

`job_state` is an int64 array with one cache line for the job and its ticket, and one for each task. A ticket
holds the job's serial number and its number of tasks.
"""

import numpy as np

from ensemble_kit.jit.compiling import inline
from ensemble_kit.jit.instructions import atomic_load, atomic_store, compare_and_swap, pause, yield_core
from ensemble_kit.jit.memory import aligned_zeros

_LINE = 16
_TICKET, SESSION, IS_IDLE, JOB = 0, 1, 2, 3
#: At `JOB`: the next two are the addresses of a closure (see `closure_of`), to call with the task's number.
CALLBACK = -1
NO_JOB_STATE = np.empty(0, dtype=np.int64)
_MAX_TASKS = 1 << 20
_SPINS = 4096  # Some tens of microseconds. After that a waiting thread offers its core to others.
_IDLE_WAITS = _SPINS + 2000  # About a millisecond.


def new_job_state(max_tasks: int) -> np.ndarray:
    return aligned_zeros(((1 + max_tasks) * _LINE,), np.int64)


@inline
def post(job_state: np.ndarray, n_tasks: int) -> int:
    """Publish the job that is described at `job_state[JOB:]`, and return its ticket."""
    ticket = (job_state[_TICKET] // _MAX_TASKS + 1) * _MAX_TASKS + n_tasks
    atomic_store(job_state, _TICKET, ticket)
    return ticket


@inline
def next_ticket(job_state: np.ndarray, previous: int, session: int) -> int:
    """Wait for another job, or return 0 once the session is over or has been idle for a while."""
    n_waits = 0
    while True:
        ticket = atomic_load(job_state, _TICKET)
        if atomic_load(job_state, SESSION) != session:  # Read second: the ticket is then of no later session.
            return 0
        if ticket != previous:
            return ticket
        if n_waits > _IDLE_WAITS and atomic_load(job_state, IS_IDLE):
            return 0
        n_waits = _wait(n_waits)


@inline
def n_tasks_of(ticket: int) -> int:
    return ticket % _MAX_TASKS


@inline
def claim(job_state: np.ndarray, ticket: int, task: int) -> bool:
    """Take a task if no one has. Success also shows that the posted job is still the ticket's."""
    line = (1 + task) * _LINE
    last = atomic_load(job_state, line)
    return last < ticket and compare_and_swap(job_state, line, last, ticket)


@inline
def finish(job_state: np.ndarray, ticket: int, task: int) -> None:
    atomic_store(job_state, (1 + task) * _LINE + 1, ticket)


@inline
def wait_until_finished(job_state: np.ndarray, ticket: int) -> None:
    for task in range(n_tasks_of(ticket)):
        n_waits = 0
        while atomic_load(job_state, (1 + task) * _LINE + 1) != ticket:
            n_waits = _wait(n_waits)


@inline
def _wait(n_waits: int) -> int:
    if n_waits < _SPINS:
        pause()
    else:  # The thread that we wait for may need this very core.
        yield_core()
    return n_waits + 1
