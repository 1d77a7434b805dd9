"""How many threads a CPU step gets.

torch's threads wait for each other after every operator. Where another program takes one of their cores, or a container
rations them, all of them together are several times slower than half as many.
"""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import torch

TRIAL_STEPS = 3  # the first after a change also rebuilds kernels, so the median counts
RETRY_TIME_RATIO = 0.03  # of the time, at most, goes on finding out whether more threads have become faster again


class ThreadTuner:
    """Uses all of torch's threads, half of them, a quarter and so on, whichever is fastest. Without `adapt`, all."""

    def __init__(self, adapt: bool) -> None:
        most = torch.get_num_threads()
        self.counts = [most >> halvings for halvings in range(most.bit_length() if adapt else 1)]
        self.level = 0  # an index into `counts`
        self.recent: list[float] = []
        self.seconds: dict[int, float] = {}  # for a step, when each level was last tried
        self.retry_at: dict[int, float] = {}

    @contextmanager
    def step(self) -> Iterator[None]:
        started = perf_counter()
        yield
        now = perf_counter()
        self.recent.append(now - started)
        if len(self.recent) == TRIAL_STEPS:
            self.seconds[self.level] = statistics.median(self.recent)
            self.retry_at[self.level] = now + sum(self.recent) / RETRY_TIME_RATIO
            self.recent = []
            self._use(self._next_level(now))

    def _next_level(self, now: float) -> int:
        best = min(self.seconds, key=self.seconds.__getitem__)
        if best + 1 < len(self.counts) and best + 1 not in self.seconds:
            return best + 1
        return best - 1 if best and now > self.retry_at[best - 1] else best

    def _use(self, level: int) -> None:
        if level != self.level:
            self.level = level
            torch.set_num_threads(self.counts[level])

    def close(self) -> None:
        self._use(0)
