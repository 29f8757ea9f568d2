"""Finds out by timing whether a loop's brief rounds are quicker on several threads or on one.

No rule can know: the time for two cores to exchange a cache line varies sixfold, even on one machine, and
another program may hold a core. Results do not depend on the threads, so the choice changes only the time.
"""

import math
import time

_LONG_SECONDS = 0.003  # A round this long always gains from threads.
_ROUNDS = 3  # In a trial. The first moves data between the caches.
_PAUSE_SECONDS = 0.1  # Between trials, each of which costs a few tenths of a millisecond.
_HOPELESS = 1.3  # A trial ends at once if a round takes this many times as long.


class ThreadTrials:
    """Now and then it tries the other way for a few rounds, and keeps the quicker."""

    def __init__(self) -> None:
        self.uses_threads, self._began = True, math.inf
        self._times: list[float] = []  # Of the rounds since `uses_threads` changed.
        self._to_beat: float | None = None  # Set during a trial.
        self._next_trial = -math.inf

    def next_round(self) -> bool:
        """Call it as each round starts. Returns `uses_threads`."""
        now = time.perf_counter()
        self._times.append(abs(now - self._began))
        self._began, seconds = now, min(self._times[-_ROUNDS:])
        if self._to_beat is None:
            is_due = len(self._times) >= 2 * _ROUNDS and now > self._next_trial
            if is_due and not (self.uses_threads and seconds > _LONG_SECONDS):
                self._switch(to_beat=seconds)
        elif len(self._times) == _ROUNDS or (not self.uses_threads and seconds > _HOPELESS * self._to_beat):
            self._next_trial = now + max(_PAUSE_SECONDS, 100 * seconds)
            if seconds > self._to_beat:
                self._switch(to_beat=None)
            self._to_beat = None
        return self.uses_threads

    def _switch(self, to_beat: float | None) -> None:
        self.uses_threads, self._times, self._to_beat = not self.uses_threads, [], to_beat
