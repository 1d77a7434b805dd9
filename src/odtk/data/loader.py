"""Batches of augmented samples, made by OpenCV in this process or in forked workers."""

import itertools
import signal
import sys
from collections.abc import Generator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from odtk.data.augment import warp
from odtk.data.cache import ImageStore
from odtk.data.mixup import mix
from odtk.data.sampler import Plan, Sampler
from odtk.errors import OdtkError


class Batch(NamedTuple):
    pixels: torch.Tensor  # (B, H, W, C), in the images' own type
    # (N, 11): a box; its class, or -1 if it is to be ignored; which sample it is in; that sample's 2 x 2 turn and zoom
    objects: torch.Tensor


class Share(NamedTuple):
    """Which samples of each whole batch are this process's."""

    batch: int
    rank: int = 0
    processes: int = 1

    def plans(self, sampler: Sampler, iteration: int) -> tuple[list[Plan], tuple[int, int]]:
        """This process's plans, and the width and height of the canvas that holds any of the whole batch."""
        numbers = range(iteration * self.batch, (iteration + 1) * self.batch)
        if sampler.crop:
            return [sampler.plan(number) for number in numbers[self.rank :: self.processes]], (sampler.crop,) * 2
        plans = [sampler.plan(number) for number in numbers]
        return plans[self.rank :: self.processes], (max(p.size[0] for p in plans), max(p.size[1] for p in plans))


def label_batch(pixels: torch.Tensor, sampler: Sampler, plans: list[Plan], first_number: int) -> Batch:
    """Join the pixels that were drawn to these plans with their objects, and mix some of the samples."""
    rows = []
    for image, plan in enumerate(plans):
        boxes, labels, learnt = sampler.objects(plan)
        pose = np.tile([image, *plan.matrix[:, :2].ravel() / sampler.scales[plan.image]], (len(boxes), 1))
        rows.append(np.column_stack([boxes, np.where(learnt, labels, -1), pose]))
    objects = torch.from_numpy(np.concatenate(rows, dtype=np.float32))
    rng = np.random.default_rng([sampler.seed, first_number, 2])
    return Batch(pixels, mix(pixels, objects, sampler.mixed_share(first_number), rng))


class _Batches(Dataset[Batch | OdtkError]):
    def __init__(self, sampler: Sampler, store: ImageStore, share: Share) -> None:
        self.sampler, self.store, self.share = sampler, store, share

    def __getitem__(self, iteration: int) -> Batch | OdtkError:
        plans, size = self.share.plans(self.sampler, iteration)
        spec = self.store.spec
        pixels = np.empty((len(plans), size[1], size[0], spec.bands), spec.dtype)
        for canvas, plan in zip(pixels, plans, strict=True):
            try:
                stored = self.store[plan.image]
            except OdtkError as error:
                return error  # raised in a worker, its message would become a traceback
            shrunk = self.store.scales[plan.image]
            canvas[:] = warp(stored, plan.matrix / (shrunk, shrunk, 1), plan.tint, size, spec)
        return label_batch(torch.from_numpy(pixels), self.sampler, plans, iteration * self.share.batch)


def load_batches(
    sampler: Sampler, store: ImageStore, share: Share, first: int, workers: int, pin: bool
) -> Generator[Batch, None, None]:
    """Batches without end, from iteration `first` on."""
    workers = workers if sys.platform == "linux" else 0  # elsewhere each worker would need its own copy of the store
    batches = _Batches(sampler, store, share)
    sampler.objects(sampler.plan(0))  # load the compiled kernels once, before forking

    def start_worker(_: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the training loop, which saves and then stops
        store.room //= workers

    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # its pool does not survive a fork, and loses on pictures this small
    try:
        for batch in DataLoader(
            batches,
            batch_size=None,
            sampler=itertools.count(first),
            num_workers=workers,
            pin_memory=pin,
            worker_init_fn=start_worker,
            multiprocessing_context="fork" if workers else None,
        ):
            if isinstance(batch, OdtkError):
                raise batch
            yield batch
    finally:
        cv2.setNumThreads(threads)
