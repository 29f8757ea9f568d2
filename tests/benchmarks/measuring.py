"""Times contestants in turn, and works out our ratio to the fastest peer."""

import contextlib
import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import attrs
import numpy as np

OURS = "ensemble_kit"
_LONG = 1.5  # Seconds. A run this long is its own warm-up, and is not repeated.


@attrs.frozen
class Entry:
    """One contestant. `loss` turns what `run` returned into a held-out loss for each row."""

    run: Callable
    loss: Callable | None = None
    is_squared: bool = False  #: report the root of the mean loss
    size: Callable | None = None  #: bytes of what `run` returned


@attrs.frozen
class Contest:
    group: str
    name: str
    target: float | None  #: the ratio that we aim at
    entries: Callable  #: makes {contestant: Entry}, only when the contest is run


def run_contest(contest, repeats):
    entries = contest.entries()
    times, losses, found = {name: [] for name in entries}, {}, {name: {} for name in entries}
    for name, entry in entries.items():
        with peak_memory(found[name]):
            seconds, result = _timed(entry.run)
        if seconds > _LONG and name != OURS:
            times[name].append(seconds)
        if entry.loss:
            losses[name] = entry.loss(result)
            found[name]["loss"] = float(losses[name].mean() ** (0.5 if entry.is_squared else 1))
        if entry.size:
            found[name]["bytes"] = entry.size(result)
        del result
    for _ in range(repeats):
        for name, entry in entries.items():
            if not times[name] or times[name][0] <= _LONG:
                times[name].append(_timed(entry.run)[0])
    for name in entries:
        found[name]["seconds"] = statistics.median(times[name])
    row = {"group": contest.group, "name": contest.name, "target": contest.target, "contestants": found}
    peers = [name for name in entries if name != OURS]
    if peers:
        peer = row["peer"] = min(peers, key=lambda name: found[name]["seconds"])
        row["ratio"] = found[peer]["seconds"] / found[OURS]["seconds"]
        row["as_accurate"] = not losses or _is_as_accurate(found, losses, peer)
    return row


def _is_as_accurate(found, losses, peer):
    """Within 1% of the peer, or within two standard errors of the paired differences."""
    differences = losses[OURS] - losses[peer]
    noise = 2 * differences.std() / np.sqrt(len(differences))
    return bool(
        found[OURS]["loss"] <= found[peer]["loss"] + 0.01 * abs(found[peer]["loss"])
        or differences.mean() <= noise
    )


def _timed(run):
    time.sleep(0.03)  # The last contestant's threads spin for a while before they sleep.
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


@contextlib.contextmanager
def peak_memory(record):
    """How far resident memory rose. Linux keeps the peak, so nothing disturbs the run; elsewhere it is 0."""
    record["megabytes"] = 0.0
    if sys.platform != "linux":
        yield
        return
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Else pages that were freed earlier would be used unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_kilobytes()
    yield
    record["megabytes"] = (_peak_kilobytes() - before) * 1024 / 1e6


def _peak_kilobytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
