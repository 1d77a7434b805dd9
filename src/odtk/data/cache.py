"""Decoded training images at the model's scale, within a fixed amount of memory."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from odtk._utils.atomic import replacing
from odtk.data.dataset import Dataset
from odtk.data.scale import image_scales
from odtk.images.preprocess import check_pixels, rescale
from odtk.spec import InputSpec

MEMORY = 1 << 30
PRELOAD_SECONDS = 5.0
LARGE = 3_000_000  # pixels: decoding such an image costs far more than learning from one crop of it
SPARE_DISK = 4 << 30


class ImageStore:
    """Keeps what fits in MEMORY. Past that, large images are decoded once into the folder `spill` and mapped."""

    def __init__(self, dataset: Dataset, spec: InputSpec, spill: Path) -> None:
        self.dataset, self.spec, self.spill = dataset, spec, spill
        self.scales = np.minimum(image_scales(dataset, spec), 1)  # enlarging is left to the warp
        self.held: dict[int, np.ndarray] = {}
        self.room = MEMORY

    def preload(self) -> None:
        """Decode ahead for a few seconds. This finds broken files early, and forked loaders share the result."""
        deadline = time.monotonic() + PRELOAD_SECONDS

        def load(first: int) -> None:
            for index in range(first, len(self.dataset), threads):
                if time.monotonic() < deadline and self.room > MEMORY // 20:
                    self[index]

        image = max(self.dataset.labels.images, key=lambda each: each.width * each.height)
        threads = 1 if image.width * image.height > 10 * LARGE else 8
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(load, range(threads)))

    def __getitem__(self, index: int) -> np.ndarray:
        """The image times `scales[index]`, with the model's bands or else one."""
        if index in self.held:
            return self.held[index]
        spilled = self.spill / f"{index}.npy"
        if spilled.exists():
            return np.load(spilled, mmap_mode="r")
        original = check_pixels(self.dataset.read(index, self.spec.bands), self.spec, self.dataset.paths[index])
        pixels = rescale(original, self.scales[index])
        if pixels.nbytes <= self.room:
            self.room -= pixels.nbytes
            self.held[index] = pixels
        elif original[..., 0].size > LARGE and shutil.disk_usage(self.spill.parent).free > SPARE_DISK + pixels.nbytes:
            with replacing(spilled) as scratch:
                np.save(scratch, pixels)
        return pixels
