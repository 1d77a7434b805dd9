"""Endless batches for the training loop, drawn in this process or prefetched from workers."""

import itertools
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import cv2
import numpy as np
import torch

from odtk.data import workers
from odtk.data.batch import Batch, BatchMaker
from odtk.data.cache import ImageCache

PREFETCH_PER_WORKER = 2  # batches


class Loader(Protocol):
    """Made from one `BatchMaker` for each stage of training."""

    def batches(self, stage: int, first: int) -> Generator[Batch, None, None]:
        """A stage's batches without end, from iteration `first` on."""

    def close(self) -> None: ...


def open_loader(makers: Sequence[BatchMaker], cache: ImageCache, worker_count: int, device: torch.device) -> Loader:
    if worker_count and workers.SUPPORTED:
        return WorkerLoader(makers, cache, worker_count, device)
    return InProcessLoader(makers, cache)


class InProcessLoader:
    def __init__(self, makers: Sequence[BatchMaker], cache: ImageCache) -> None:
        self.makers, self.cache = makers, cache
        self._opencv_threads = cv2.getNumThreads()
        cv2.setNumThreads(0)  # its threads lose time on pictures this small

    def batches(self, stage: int, first: int) -> Generator[Batch, None, None]:
        for iteration in itertools.count(first):
            yield self.makers[stage].draw(iteration, self.cache)

    def close(self) -> None:
        cv2.setNumThreads(self._opencv_threads)


class WorkerLoader:
    """The workers take the iterations in turn. Each has a thread here, which receives its batches."""

    def __init__(self, makers: Sequence[BatchMaker], cache: ImageCache, count: int, device: torch.device) -> None:
        makers[0].sampler.objects(makers[0].sampler.plan(0))  # compile the kernels once, not in every worker
        self.device = device
        self.workers = workers.start_workers(count, makers, cache)
        self._threads = [ThreadPoolExecutor(1, "odtk-loader") for _ in self.workers]

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | torch.Tensor:
        """For a GPU, in pinned memory, from which it copies while Python goes on."""
        if self.device.type != "cuda":
            return np.empty(shape, dtype)
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=getattr(torch, dtype.name), pin_memory=True)

    def batches(self, stage: int, first: int) -> Generator[Batch, None, None]:
        prefetched: deque[Future[Batch]] = deque()
        try:
            for iteration in itertools.count(first):
                turn = iteration % len(self.workers)
                prefetched.append(self._threads[turn].submit(self.workers[turn].draw, stage, iteration, self._allocate))
                if len(prefetched) > PREFETCH_PER_WORKER * len(self.workers):
                    yield prefetched.popleft().result()
        finally:
            for future in prefetched:
                future.cancel()

    def close(self) -> None:
        for worker, thread in zip(self.workers, self._threads, strict=True):
            worker.kill()
            thread.shutdown(cancel_futures=True)
            worker.close()
