import _thread
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import numpy as np
import pytest

import ensemble_kit as ek
from ensemble_kit import distributed
from tests.distributed.tables import N_WORKERS, is_idle, lazy, mixed_table, wait_until

X, SCORE = mixed_table()


@attrs.define
class Tripwire:
    """Notes its process in a folder on its `n_calls`-th call. The process `victim` then dies on the spot."""

    folder: str
    n_calls: int
    victim: int | None = None

    def __call__(self):
        self.n_calls -= 1
        if self.n_calls == 0:
            Path(self.folder, str(os.getpid())).touch()
            if os.getpid() == self.victim:
                signal.raise_signal(getattr(signal, "SIGKILL", signal.SIGTERM))


@attrs.define
class WiredLoss:
    tripwire: Tripwire

    def value(self, y, scores):
        return (scores - y) ** 2 / 2

    def gradient(self, y, scores):
        return scores - y

    def hessian(self, y, scores):
        self.tripwire()
        return np.ones(len(y))


@attrs.define
class WiredSampler:
    tripwire: Tripwire

    def draw(self, data, size, random):
        self.tripwire()
        return random.poisson(size=len(data))


@attrs.define
class SlowLearner:
    folder: str

    def fit(self, X, y):
        Path(self.folder, str(os.getpid())).touch()
        threading.Event().wait(0.05)
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.parametrize(
    "make",
    [
        lambda wire: ek.GradientBoostingRegressor(loss=WiredLoss(wire), n_estimators=8, subsample=0.7),
        lambda wire: ek.RandomForestRegressor(bootstrap=WiredSampler(wire), n_estimators=12),
    ],
    ids=["boosting", "forest"],
)
def test_a_worker_killed_mid_fit_changes_no_bit_of_the_model(client, tmp_path, make):
    victim = client.run(os.getpid)[min(client.nthreads())]
    calm, shaken = (
        make(Tripwire(str(tmp_path), 4, pid)).set_params(random_state=0) for pid in (None, victim)
    )
    for model in (calm, shaken):
        distributed.fit(model, *lazy(X, SCORE))
    np.testing.assert_array_equal(shaken.predict(X), calm.predict(X))
    client.wait_for_workers(N_WORKERS, timeout=60)
    assert victim not in client.run(os.getpid).values()


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: ek.GradientBoostingRegressor(loss=WiredLoss(Tripwire(folder, 3)), n_estimators=10**7),
        lambda folder: ek.BaggingRegressor(SlowLearner(folder), n_estimators=9000),
    ],
    ids=["boosting", "bagging"],
)
def test_ctrl_c_stops_the_workers_and_leaves_nothing_on_them(client, tmp_path, make):
    def press_once_all_are_training():
        try:
            wait_until(lambda: len(list(tmp_path.iterdir())) == N_WORKERS)
        finally:
            _thread.interrupt_main()

    model, presser = make(str(tmp_path)), threading.Thread(target=press_once_all_are_training)
    with pytest.raises(KeyboardInterrupt) as kept:  # Kept, as a notebook keeps its last traceback.
        presser.start()
        distributed.fit(model, *lazy(X, SCORE))
    presser.join()
    wait_until(lambda: is_idle(client), seconds=15)
    assert kept.traceback and not model.__sklearn_is_fitted__()


def test_two_fits_can_share_the_workers(client):
    def fit(_):
        model = ek.GradientBoostingRegressor(n_estimators=4, random_state=0)
        return distributed.fit(model, *lazy(X, SCORE), client=client).predict(X)

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(*pool.map(fit, range(2)))
