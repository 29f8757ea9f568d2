import numpy as np
import pytest
from distributed import Client

from ensemble_kit.distributed.lockstep import run_in_step
from ensemble_kit.distributed.tasks import holding
from tests.distributed.tables import NO_DASHBOARD

N_VALUES = 2_000_000  # More than a socket's buffers hold.


def add_up(rank, workers, first):
    large, small = np.arange(N_VALUES) + (1 << 58) + rank, np.array([0.1 * rank, 1 / (3 + rank)])
    workers.sum_in_place(large)
    workers.sum_in_place(small)
    # Each shard puts its result's bits in a row of its own, for the first to show.
    everyone = np.zeros((8, 3), dtype=np.int64)
    everyone[rank] = *small.view(np.int64), large[-1]
    workers.sum_in_place(everyone)
    return large[::1000], everyone


def check_sums(client, n_shards):
    with holding(client.map(int, range(n_shards), pure=False)) as shards:
        large, everyone = run_in_step(client, add_up, shards, lambda futures: None)
    ranks = np.arange(n_shards)
    np.testing.assert_array_equal(large, n_shards * (np.arange(0, N_VALUES, 1000) + (1 << 58)) + ranks.sum())
    np.testing.assert_allclose(everyone[0, :2].view(float), [0.1 * ranks.sum(), (1 / (3 + ranks)).sum()])
    assert (everyone[:n_shards] == everyone[0]).all()


@pytest.mark.parametrize("n_shards", [1, 2, 4, 7])
def test_every_shard_gets_the_same_exact_sums(client, n_shards):
    check_sums(client, n_shards)


@pytest.mark.parametrize("settings", [{}, {"protocol": "tls://", "security": True, "host": "127.0.0.1"}])
def test_sums_also_pass_within_one_process_and_through_tls(settings, monkeypatch):
    monkeypatch.setattr(
        "distributed.comm.inproc.get_ip", lambda: "127.0.0.1"
    )  # It would look for a route out.
    with Client(n_workers=2, threads_per_worker=1, processes=False, **NO_DASHBOARD, **settings) as client:
        check_sums(client, 2)
