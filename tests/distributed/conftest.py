import gc

import pytest
from distributed import Client, LocalCluster

from tests.distributed.tables import N_WORKERS, NO_DASHBOARD, is_idle, wait_until


@pytest.fixture(scope="package")
def cluster():
    """Three worker processes: not a power of two, so one of them has no partner in an exchange."""
    settings = {"host": "127.0.0.1", **NO_DASHBOARD}
    with LocalCluster(n_workers=N_WORKERS, threads_per_worker=1, memory_limit="2GB", **settings) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Every test that uses the cluster also checks that it leaves nothing there."""
    with Client(cluster) as client:
        client.wait_for_workers(N_WORKERS, timeout=60)
        yield client
        gc.collect()
        wait_until(lambda: is_idle(client))
