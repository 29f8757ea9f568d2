"""Tables for the cluster's tests, and ways to look at the cluster."""

import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

N_WORKERS = 3
# Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
NO_DASHBOARD = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


def mixed_table(n_rows=3000, seed=0):
    """`X` with each kind of column, with few enough values for a bin each, and a noisy score."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": random.integers(200, size=n_rows) / 10,
            "gappy": np.where(random.random(n_rows) < 0.3, np.nan, random.integers(50, size=n_rows)),
            "mostly_zero": (random.random(n_rows) < 0.1) * random.integers(1, 9, size=n_rows),
            "colour": random.choice(["red", "green", "blue"], n_rows),
            "grade": pd.Categorical(random.choice(["lo", "mid", "hi"], n_rows), ["lo", "mid", "hi"], True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(90, size=n_rows), "D"),
            "constant": 1.0,
        }
    )
    score = np.sin(X["size"] / 3) + X["gappy"].isna() + X["mostly_zero"] / 4 - (X["colour"] == "green")
    score += X["grade"].cat.codes / 2 + X["day"].dt.month / 3 + random.normal(0, 0.3, n_rows)
    return X, score - score.mean()


def lazy(*tables, edges=None):
    """Each frame or series as a Dask collection, cut at the same rows. By default, into four equal parts."""
    n_rows = len(tables[0])
    edges = [0, *(edges or [n_rows * i // 4 for i in (1, 2, 3)]), n_rows]
    spans = list(map(slice, edges, edges[1:]))
    with dask.config.set({"dataframe.convert-string": False}):  # Else Dask turns all objects into text.
        return [dd.from_map(_part, spans, table=t, meta=t.iloc[:0], enforce_metadata=False) for t in tables]


def _part(span, table):
    return table.iloc[span]


def is_idle(client):
    scheduler = client.cluster.scheduler
    busy = client.run(lambda dask_worker: len(dask_worker.data) + len(dask_worker.active_threads))
    notes = scheduler.task_metadata.keys() - {"cluster-manager-info"}
    return not (scheduler.tasks or notes or any(busy.values()))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition never came to hold."
        time.sleep(0.02)
