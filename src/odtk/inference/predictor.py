"""Running a model on an image at one given scale: in a single pass, or in tiles if the image is too large for that."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from odtk._utils.atomic import PathLike
from odtk._utils.prefetch import prefetch
from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.images import ImageReader, Window, open_image
from odtk.inference.batching import NetworkInput, Request, preprocess, run_in_batches
from odtk.inference.runtimes.base import CapacityReached, Runtime
from odtk.inference.tiling import DetectInWindows, detect_in_tiles
from odtk.spec import ModelSpec, Size

MAX_PREFETCHED_PIXELS = 1 << 25  # a larger image is not decoded before its turn, and is shrunk as it is read
_MIN_PIXEL_BUDGET = 1 << 23
_MIN_TASK_PIXELS = 1 << 16  # so that tiny images do not queue up without end
_MIN_SPLIT_SIDE = 32  # an input this small that still overflows an export is not split again


class TileLog(Protocol):
    """Keeps the result of each tile of a large image file, so that a job can report progress and resume."""

    def recall(self, image: PathLike, tile: Window) -> Detections | None: ...

    def record(self, image: PathLike, tile: Window, found: Detections, fraction_done: float) -> None: ...


class Predictor:
    """All boxes here are in the network's pixels, which are the image's times the scale."""

    def __init__(self, runtime: Runtime, spec: ModelSpec, score_threshold: float, batch_size: int | None) -> None:
        self._runtime, self._spec, self._score_threshold, self._batch_size = runtime, spec, score_threshold, batch_size
        self._tile = runtime.tile_size
        # How many pixels may wait to be decoded, and how many for their batch.
        self.pixel_budget = max(4 * runtime.batch_pixels, _MIN_PIXEL_BUDGET, (batch_size or 0) << 20)

    def fits_one_pass(self, size: Size, scale: float) -> bool:
        scaled = size.scaled(scale)
        if self._runtime.fixed_size:
            return scaled.width <= self._tile.width and scaled.height <= self._tile.height
        return scaled.area <= self._tile.area

    def predict(self, image: ImageReader, scale: float, log: tuple[TileLog, Path] | None = None) -> Detections:
        """The objects in a whole image. `log` is where its tiles are recorded, and under which name."""
        if self.fits_one_pass(image.size, scale):
            network_input = self.read_input(image, scale)
            return self._run_batch([network_input])[0] if network_input else Detections.empty()
        detect: DetectInWindows = partial(self._detect_in_windows, image, scale)
        if log is not None:
            detect = partial(_detect_with_log, detect, *log)
        return detect_in_tiles(detect, image.size.scaled(scale), self._tile, self._spec)

    def read_input(self, image: ImageReader, scale: float, tile: Window | None = None) -> NetworkInput | None:
        """The network's input for an image or one tile of it, or None if all of that is nodata."""
        window = Window(0, 0, *image.size) if tile is None else _in_image_pixels(tile, scale).clipped(image.size)
        shrink = max(int(1 / scale), 1) if window.width * window.height > MAX_PREFETCHED_PIXELS else 1
        if (pixels := image.read(window, shrink)) is None:
            return None
        limit = self._runtime.fixed_size if tile is None else Size(tile.width, tile.height)
        spec, fixed_size = self._spec.input, self._runtime.fixed_size
        return preprocess(pixels, scale * shrink, spec, fixed_size, limit, image.has_met_nodata)

    def run_prefetched[T](
        self, tasks: Iterable[tuple[Callable[[], Request[T]], int]]
    ) -> Iterator[tuple[T, Detections]]:
        """Prepare requests in threads, ahead of the network, and run them in batches. Each task has a `task_weight`."""
        requests = prefetch(tasks, self.pixel_budget)
        return run_in_batches(requests, self._run_batch, self._batch_size_for, self.pixel_budget)

    def task_weight(self, pixel_count: float) -> int:
        """What a task counts for against the budget. Two always fit, so that decoding overlaps with the network."""
        least = self._tile.area if self._runtime.fixed_size else _MIN_TASK_PIXELS
        return min(max(int(pixel_count), least), self.pixel_budget // 2)

    def _batch_size_for(self, size: Size) -> int:
        return self._batch_size or self._runtime.batch_pixels // size.area

    def _run_batch(self, inputs: Sequence[NetworkInput]) -> list[Detections]:
        pixels = np.stack([each.pixels for each in inputs]) if len(inputs) > 1 else inputs[0].pixels[None]
        try:
            results = self._runtime(pixels, self._score_threshold, [each.size for each in inputs])
        except CapacityReached:
            if len(inputs) > 1:
                return [self._run_batch([each])[0] for each in inputs]
            results = [self._run_in_smaller_tiles(inputs[0])]
        return [found.translated(*each.origin) for found, each in zip(results, inputs, strict=True)]

    def _run_in_smaller_tiles(self, crowded: NetworkInput) -> Detections:
        """For an input with more objects than an export has room for. Each tile may be split again."""
        width, height = crowded.size
        if max(width, height) <= _MIN_SPLIT_SIDE:
            raise OdtkError(
                f"{width} x {height} pixels hold more objects than the exported model has room for; "
                f"raise {option('score_threshold')}, or export it with room for more"
            )
        side = max(width, height) * 2 // 3
        with open_image(crowded.pixels[:height, :width], self._spec.input) as image:
            detect = partial(self._detect_in_windows, image, 1.0)
            return detect_in_tiles(detect, crowded.size, Size(side, side), self._spec)

    def _detect_in_windows(self, image: ImageReader, scale: float, tiles: Sequence[Window]) -> Iterator[Detections]:
        def request(tile: Window) -> Request[Window]:
            return Request(_in_image_pixels(tile, scale), self.read_input(image, scale, tile))

        tasks = (
            (partial(request, tile), self.task_weight(tile.width * tile.height / min(scale, 1) ** 2)) for tile in tiles
        )
        for window, found in self.run_prefetched(tasks):
            yield found.translated(window.left * scale, window.top * scale)


def _in_image_pixels(tile: Window, scale: float) -> Window:
    left, top, width, height = (each / scale for each in tile)
    return Window(int(left), int(top), math.ceil(width), math.ceil(height))


def _detect_with_log(
    detect: DetectInWindows, log: TileLog, path: Path, tiles: Sequence[Window]
) -> Iterator[Detections]:
    """Run only the tiles that the log lacks."""
    recalled = [log.recall(path, tile) for tile in tiles]
    fresh = iter(detect([tile for tile, found in zip(tiles, recalled, strict=True) if found is None]))
    for done, (tile, found) in enumerate(zip(tiles, recalled, strict=True), 1):
        if found is None:
            found = next(fresh)
            log.record(path, tile, found, done / len(tiles))
        yield found
