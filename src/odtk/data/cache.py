"""Decoded training images at the model's scale, within a fixed amount of memory."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

from odtk._utils.atomic import replacing
from odtk.data.augment import source_window, warp
from odtk.data.dataset import Dataset
from odtk.data.scale import image_scales
from odtk.images import Window
from odtk.images.preprocess import rescale
from odtk.spec import InputSpec, Size

MEMORY_BYTES = 1 << 30
SPARE_DISK_BYTES = 4 << 30
SPILL_PIXELS = 3_000_000  # decoding a larger image costs far more than learning from one crop of it
BLOCK_SIDE = 1024  # in the file's pixels
PRELOAD_SECONDS = 5.0
PRELOAD_THREADS = 8

type _Key = tuple[int, ...]  # an image, and for a block also its column and row


class ImageCache:
    """Keeps what fits in MEMORY_BYTES. Past that, large images are decoded once into `spill_folder` and mapped.

    An image that `Dataset.is_windowed` is never read whole: it is cached in square blocks, as samples need them.
    """

    def __init__(self, dataset: Dataset, spec: InputSpec, spill_folder: Path) -> None:
        self.dataset, self.spec, self.spill_folder = dataset, spec, spill_folder
        self.scales = np.minimum(image_scales(dataset, spec), 1)  # enlarging is left to the warp
        self.windowed = np.array([dataset.is_windowed(index) for index in range(len(dataset))], bool)
        # Blocks fit together only if their side is a whole number of pixels. The warp makes up the difference.
        self.scales[self.windowed] = (self.scales[self.windowed] * BLOCK_SIDE).round().clip(min=1) / BLOCK_SIDE
        self.in_memory: dict[_Key, np.ndarray] = {}
        self.free_bytes = MEMORY_BYTES

    def preload(self) -> None:
        """Decode images for a few seconds. This finds broken files early, and loader workers share the result."""
        deadline = time.monotonic() + PRELOAD_SECONDS
        largest = self.dataset.sizes.prod(1)[~self.windowed].max(initial=0)
        threads = 1 if largest > 10 * SPILL_PIXELS else PRELOAD_THREADS

        def load(first: int) -> None:
            for index in range(first, len(self.dataset), threads):
                if time.monotonic() < deadline and self.free_bytes > MEMORY_BYTES // 20:
                    self._cached((index, 0, 0) if self.windowed[index] else (index,))

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(load, range(threads)))

    def warped(self, index: int, affine: np.ndarray, canvas: Size) -> np.ndarray:
        """An image drawn on a canvas, with the model's bands. `affine` (2 x 3) starts from the file's pixels."""
        scale = self.scales[index]
        affine = affine / (scale, scale, 1)
        if self.windowed[index]:
            image = self.dataset.labels.images[index]
            size = Size(max(round(image.width * scale), 1), max(round(image.height * scale), 1))
            window = source_window(affine, canvas, size)
            pixels = self._from_blocks(index, window)
        else:
            whole = self._cached((index,))
            window = source_window(affine, canvas, Size.of(whole))
            pixels = whole[window.slices]
        return warp(pixels, window, affine, canvas, self.spec)

    def _from_blocks(self, index: int, window: Window) -> np.ndarray:
        """A window of the scaled image."""
        side = round(self.scales[index] * BLOCK_SIDE)
        pixels = np.full((window.height, window.width, self.spec.bands), self.spec.fill)
        columns = range(window.left // side, (window.left + window.width - 1) // side + 1)
        rows = range(window.top // side, (window.top + window.height - 1) // side + 1)
        for row, column in product(rows, columns):
            block = self._cached((index, column, row))
            x, y = column * side - window.left, row * side - window.top  # the block's corner in the window
            part = block[max(-y, 0) : window.height - y, max(-x, 0) : window.width - x]
            pixels[Window(max(x, 0), max(y, 0), *Size.of(part)).slices] = part
        return pixels

    def _cached(self, key: _Key) -> np.ndarray:
        """A scaled image or block, with the model's bands or else one."""
        if key in self.in_memory:
            return self.in_memory[key]
        spilled = self.spill_folder / f"{'-'.join(map(str, key))}.npy"
        if spilled.exists():
            return np.load(spilled, mmap_mode="r")

        index, *block = key
        window = Window(block[0] * BLOCK_SIDE, block[1] * BLOCK_SIDE, BLOCK_SIDE, BLOCK_SIDE) if block else None
        decoded = self.dataset.read(index, self.spec, window)
        if decoded is None:  # all nodata, which is drawn as padding
            pixels = self.spec.fill.reshape(1, 1, -1)
        else:
            pixels = np.ascontiguousarray(rescale(decoded, self.scales[index]))
        image = self.dataset.labels.images[index]
        if pixels.nbytes <= self.free_bytes:
            self.free_bytes -= pixels.nbytes
            self.in_memory[key] = pixels
        elif image.width * image.height > SPILL_PIXELS and self._disk_has_room_for(pixels):
            with replacing(spilled) as scratch:
                np.save(scratch, pixels)
        return pixels

    def _disk_has_room_for(self, pixels: np.ndarray) -> bool:
        return shutil.disk_usage(self.spill_folder.parent).free > SPARE_DISK_BYTES + pixels.nbytes
