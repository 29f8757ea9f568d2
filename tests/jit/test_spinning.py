import numpy as np
import pytest

from ensemble_kit.jit.compiling import HAS_CLOSURES, kernel
from ensemble_kit.jit.instructions import atomic_load, atomic_store, yield_core
from ensemble_kit.jit.parallel import threads
from ensemble_kit.jit.spinning import SpinningThreads, shared


@shared
def meet(job, task):
    """Task 0 waits a while for task 1, which its own thread would only start afterwards."""
    (flags,) = job
    if task:
        atomic_store(flags, 1, 1)
        return
    for _ in range(10_000):
        flags[0] = atomic_load(flags, 1)
        if flags[0]:
            break
        yield_core()


@kernel
def run_both(flags, job_state):
    meet((flags,), job_state, 2)


@pytest.mark.skipif(not HAS_CLOSURES, reason="this numba has no closures")
@pytest.mark.parametrize(("n_jobs", "n_tries"), [(1, 2), (2, 500)])
def test_another_thread_takes_a_task_if_it_may(n_jobs, n_tries):
    spinning = SpinningThreads(2)

    def were_at_once():
        flags = np.zeros(2, dtype=np.int64)
        spinning.wake()
        run_both(flags, spinning.job_state)
        assert flags[1]
        return flags[0]

    with threads(n_jobs):
        assert any(were_at_once() for _ in range(n_tries)) == (n_jobs > 1)
