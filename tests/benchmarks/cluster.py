"""Boosting on a local Dask cluster, beside XGBoost and LightGBM; and a table larger than its memory.

python -m tests.benchmarks.cluster            time, held-out loss and traffic
python -m tests.benchmarks.cluster --large    Parquet files of twice the workers' combined memory limit
"""

import argparse
import contextlib
import math
import statistics
import tempfile
import threading
import time
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

import ensemble_kit as ek
from ensemble_kit import distributed
from ensemble_kit.distributed.all_reduce import AllReduce

HOST = "127.0.0.1"
LEAVES, BINS, RATE, LEAST_ROWS = 31, 255, 0.1, 20
LARGE_COLUMNS, LARGE_FILE_ROWS = 200, 20_000


def generate(n_rows, n_columns, seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_columns, n_rows)).T
    odds = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) - 0.8 + X[:, 4:16].sum(axis=1) / 3
    return X, (random.logistic(size=n_rows) < odds).astype(np.int8)


@contextlib.contextmanager
def local_cluster(options, memory_limit):
    settings = {
        "n_workers": options.workers,
        "threads_per_worker": options.threads,
        "memory_limit": memory_limit,
    }
    settings["scheduler_kwargs"] = {"dashboard_address": f"{HOST}:0"}  # Its HTTP port, on any free one.
    with LocalCluster(host=HOST, dashboard_address=None, **settings) as cluster, Client(cluster) as client:
        yield client


def fit_ours(X, y, n_rounds):
    model = ek.GradientBoostingClassifier(
        n_estimators=n_rounds, learning_rate=RATE, max_leaf_nodes=LEAVES, max_bins=BINS, subsample=1.0,
        min_samples_leaf=LEAST_ROWS, max_features=None, random_state=0,
    )  # fmt: skip
    return distributed.fit(model, X, y).predict_proba


def fit_xgboost(X, y, n_rounds, **shape):
    from xgboost.collective import Config
    from xgboost.dask import DaskXGBClassifier

    tracker = Config(tracker_host_ip=HOST)
    model = DaskXGBClassifier(
        n_estimators=n_rounds, learning_rate=RATE, max_bin=BINS, coll_cfg=tracker, **shape
    )
    return model.fit(X, y).get_booster().inplace_predict


def fit_lightgbm(X, y, n_rounds):
    from lightgbm import DaskLGBMClassifier

    model = DaskLGBMClassifier(
        n_estimators=n_rounds, learning_rate=RATE, num_leaves=LEAVES, max_bin=BINS,
        min_child_samples=LEAST_ROWS, tree_learner="data", verbose=-1,
    )  # fmt: skip
    return model.fit(X, y).booster_.predict


CONTESTANTS = {
    "ensemble_kit, 31 leaves": fit_ours,
    "LightGBM, 31 leaves": fit_lightgbm,
    "XGBoost, 31 leaves": lambda *given: fit_xgboost(
        *given, grow_policy="lossguide", max_leaves=LEAVES, max_depth=0
    ),
    "XGBoost, depth 5": lambda *given: fit_xgboost(*given, max_depth=5),
}


def race(options):
    X, y = generate(options.rows, options.columns, seed=0)
    X_new, y_new = generate(100_000, options.columns, seed=1)
    with local_cluster(options, None) as client:
        workers = sorted(client.nthreads())
        X, y = (deal(client, workers, array) for array in (X.astype(np.float32, order="C"), y))
        seconds, losses = {name: [] for name in CONTESTANTS}, {}
        for fit in CONTESTANTS.values():
            fit(X, y, 2)  # Imports and compiling are not timed.
        for _ in range(options.repeats):
            for name, fit in CONTESTANTS.items():
                start = time.perf_counter()
                predict = fit(X, y, options.rounds)
                seconds[name].append(time.perf_counter() - start)
                losses[name] = log_loss(y_new, predict(X_new))
        print(
            f"{options.rows:,} rows, {options.columns} columns, {options.rounds} rounds; "
            f"{options.workers} workers of {options.threads} thread(s); median of {options.repeats}\n"
        )
        print("| Library | Fit (s) | Held-out log loss |\n|---|---|---|")
        for name in CONTESTANTS:
            print(f"| {name} | {statistics.median(seconds[name]):.2f} | {losses[name]:.4f} |")
        client.run(record_exchanges)
        fit_ours(X, y, options.rounds)
        sizes, waits = np.array(client.run(lambda: AllReduce.records)[workers[0]]).T
        print(
            f"\nEach tree: {len(sizes) / options.rounds:.1f} exchanges, of "
            f"{sizes.sum() / options.rounds / 1e6:.2f} MB together. "
            f"Median exchange, waiting included: {np.median(waits) * 1e3:.2f} ms."
        )


def deal(client, workers, array):
    """Four partitions on each worker, so that no library waits for an overloaded worker."""
    blocks = np.array_split(array, 4 * len(workers))
    homes = np.repeat(workers, 4).tolist()
    futures = [
        client.scatter(block, workers=[home], hash=False) for block, home in zip(blocks, homes, strict=True)
    ]
    parts = [da.from_delayed(f, block.shape, block.dtype) for f, block in zip(futures, blocks, strict=True)]
    whole = da.concatenate(parts).persist()
    wait(whole)
    return whole


def record_exchanges():
    add_up, AllReduce.records = AllReduce.sum_in_place, []

    def recording(self, sums):
        start = time.perf_counter()
        add_up(self, sums)
        AllReduce.records.append((sums.nbytes, time.perf_counter() - start))

    AllReduce.sum_in_place = recording


def frame_of(X):
    return pd.DataFrame(X, columns=[f"x{column}" for column in range(X.shape[1])], copy=False)


def write_file(number, folder):
    X, y = generate(LARGE_FILE_ROWS, LARGE_COLUMNS, seed=[2, number])
    frame_of(X).assign(y=y).to_parquet(
        Path(folder, f"{number:05}.parquet"), compression=None, use_dictionary=False
    )


@contextlib.contextmanager
def peak_memory(process_ids):
    """A list that holds, afterwards, the most resident memory that any of the processes was seen to have."""
    processes, peak, done = list(map(psutil.Process, process_ids)), [0], threading.Event()

    def sample():
        while not done.wait(0.05):
            peak[0] = max(peak[0], *(process.memory_info().rss for process in processes))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def outgrow_memory(options):
    limit, file_bytes = parse_bytes(options.memory), 8 * LARGE_COLUMNS * LARGE_FILE_ROWS
    n_files = math.ceil(2 * options.workers * limit / file_bytes)
    X_new, y_new = generate(20_000, LARGE_COLUMNS, seed=1)
    with tempfile.TemporaryDirectory() as folder, local_cluster(options, limit) as client:
        client.gather(client.map(write_file, range(n_files), folder=folder))
        table, workers = dd.read_parquet(folder), client.run(lambda: psutil.Process().pid)
        with peak_memory(workers.values()) as peak:
            start = time.perf_counter()
            predict = fit_ours(table.drop(columns="y"), table["y"], options.rounds)
            seconds = time.perf_counter() - start
        print(
            f"{n_files * LARGE_FILE_ROWS:,} rows of {LARGE_COLUMNS} float64 columns, "
            f"{n_files * file_bytes / 1e9:.1f} GB, on {options.workers} workers of {limit / 1e9:.1f} GB: "
            f"{options.rounds} rounds in {seconds:.0f} s.\n"
            f"Peak memory of a worker: {peak[0] / 1e9:.2f} GB. "
            f"Workers lost: {len(workers.keys() - client.nthreads())}. "
            f"Held-out log loss: {log_loss(y_new, predict(frame_of(X_new))):.4f}."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--large", action="store_true", help="train from Parquet files that outgrow memory")
    parser.add_argument("--memory", default="2GB", help="each worker's limit, with --large")
    defaults = {"workers": 2, "threads": 1, "rows": 1_000_000, "columns": 28, "rounds": 100, "repeats": 3}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    (outgrow_memory if options.large else race)(options)


if __name__ == "__main__":
    main()
