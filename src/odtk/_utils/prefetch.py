"""Decoding in threads, ahead of the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from odtk._utils.cpu import usable_cores


def prefetch[T](jobs: Iterable[tuple[Callable[[], T], int]], budget: int) -> Iterator[T]:
    """The results of (function, weight) jobs, in order. The weight under way exceeds `budget` by at most one job."""
    pool = ThreadPoolExecutor(min(max(usable_cores() // 2, 1), 8), "odtk-decode")
    started: deque[tuple[Future[T], int]] = deque()
    load = 0
    try:
        for work, weight in jobs:
            started.append((pool.submit(work), weight))
            load += weight
            while load > budget:
                future, weight = started.popleft()
                load -= weight
                yield future.result()
        while started:
            yield started.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
