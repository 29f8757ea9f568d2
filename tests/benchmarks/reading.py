"""Times `read_table` beside `pandas.read_csv`, each in a process of its own, and gives their peak memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def numeric(random, n):
    return pd.DataFrame(random.normal(size=(n, 20))).add_prefix("x")


def rounded(random, n):
    return pd.DataFrame(random.uniform(1, 100, (n, 20)).round(3)).add_prefix("x")


def counts(random, n):
    return pd.DataFrame(random.poisson(8, (n, 20))).add_prefix("x")


def wide(random, n):
    return pd.DataFrame(random.normal(size=(n, 500)).round(4)).add_prefix("x")


def mixed(random, n):
    return pd.DataFrame(
        {
            "customer": [f"C-{number:x}" for number in random.integers(2**40, size=n)],
            "day": np.datetime64("2020-01-01") + random.integers(1500, size=n),
            "age": random.integers(18, 90, n),
            "income": np.where(random.random(n) < 0.1, np.nan, random.lognormal(10, 1, n).round(2)),
            "score": random.random(n),
            "town": random.choice([f"Town {letter}, {side}" for letter in "ABCDEFGH" for side in "NESW"], n),
            "job": random.choice(["clerk", "nurse", "driver", "teacher", ""], n),
            "plan": random.choice(["monthly", "yearly"], n),
            "left": random.choice(["yes", "no"], n),
        }
    )


TABLES = {make.__name__: make for make in (numeric, rounded, counts, wide, mixed)}


def kilobytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measure(reader, path, small, repeats):
    """Prints wall and processor seconds, and megabytes above what the process held before. Linux only."""
    import ensemble_kit

    read = pd.read_csv if reader == "pandas" else ensemble_kit.read_table
    read(small)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, runs = kilobytes("VmRSS"), []
    for _ in range(repeats):
        wall, processor = time.perf_counter(), time.process_time()
        read(path)
        peak = (kilobytes("VmHWM") - before) / 1000
        runs.append((time.perf_counter() - wall, time.process_time() - processor, peak))
    print(json.dumps(np.min(runs, axis=0).tolist()))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.reading", description=__doc__)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[15, 150])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("table     MB   wall: ours / pandas       processor: ours / pandas   peak MB: ours / pandas")
    for size in options.megabytes:
        for name in options.tables:
            with tempfile.TemporaryDirectory() as folder:
                path, small, random = f"{folder}/table.csv", f"{folder}/small.csv", np.random.default_rng(0)
                TABLES[name](random, 200).to_csv(small, index=False)
                n_rows = int(size * 1e6 / Path(small).stat().st_size * 200)
                TABLES[name](random, n_rows).to_csv(path, index=False)
                results = []
                for reader in ("ours", "pandas"):
                    call = f"measure({reader!r}, {path!r}, {small!r}, {options.repeats})"
                    code = f"from tests.benchmarks.reading import measure; {call}"
                    results.append(json.loads(subprocess.check_output([sys.executable, "-c", code])))
            ratios = (f"{a:7.2f} / {b:6.2f} = {a / b:4.1f}x" for a, b in zip(*results, strict=True))
            print(f"{name:8}{size:4.0f}", *ratios, sep="   ", flush=True)


if __name__ == "__main__":
    main()
