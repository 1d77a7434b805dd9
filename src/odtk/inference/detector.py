"""A trained model, ready to call on images of any size."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn, Protocol, Self

import numpy as np
from msgspec import structs

from odtk._utils.atomic import PathLike
from odtk._utils.prefetch import prefetch
from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.images.preprocess import check_pixels, rescale
from odtk.images.windows import Image, Read, UnreadableImage, opened, shrunk, size_of, windows_of
from odtk.inference.batching import Frame, batched, padded
from odtk.inference.runtimes.base import CapacityReached, Runtime, load_runtime
from odtk.inference.tiling import Look, Window, scan
from odtk.spec import MAX_RESIZE, Size

# For a runtime that takes any size: the side of a tile, and of the largest square that is one pass.
_TILE, _RETINANET_TILE = 2048, 1280
_SMALLEST_PIECE = 32
_MOST_AHEAD = 1 << 25  # an image with more pixels is not decoded before its turn
_LEAST_WEIGHT = 1 << 16


class TileLog(Protocol):
    """Keeps what each tile of a large image file showed, so that a job can report progress and resume."""

    def recall(self, image: PathLike, tile: Window) -> Detections | None: ...

    def record(self, image: PathLike, tile: Window, found: Detections, share_done: float) -> None: ...


class Detector:
    """Finds objects in an image file or an RGB array, in tiles if it is too large for one pass.

    `resize` scales each image to that short side, and `max_size` limits the long one. Without them, images are
    scaled as they were in training. `batch` is the most images or tiles in one pass.
    """

    def __init__(
        self,
        runtime: Runtime,
        score_threshold: float | None = None,
        *,
        resize: int | None = None,
        max_size: int | None = None,
        batch: int | None = None,
    ) -> None:
        if score_threshold is None:
            score_threshold = max(runtime.spec.score_threshold, runtime.min_score_threshold)
        if not 0 <= score_threshold <= 1:
            raise OdtkError(f"--score-threshold {score_threshold}: must be from 0 to 1")
        for flag, value in (("--resize", resize), ("--max-size", max_size), ("--batch", batch)):
            if value is not None and value < 1:
                raise OdtkError(f"{flag} {value}: must be at least 1")
        if resize and resize > MAX_RESIZE:
            raise OdtkError(f"--resize {resize} is past the limit of {MAX_RESIZE:,}")
        given = runtime.spec.input
        scaling = structs.replace(given, resize=resize or given.resize, max_size=max_size or given.max_size)
        self.spec = structs.replace(runtime.spec, input=scaling)
        self.runtime, self.score_threshold, self.batch = runtime, score_threshold, batch
        self._fixed = runtime.fixed_size and (runtime.fixed_size.height, runtime.fixed_size.width)
        self.tile_log: TileLog | None = None
        self._names, self._tile = self.spec.names, _RETINANET_TILE if self.spec.arch == "retinanet" else _TILE

    @classmethod
    def load(
        cls,
        model: PathLike,
        *,
        device: str | None = None,
        full_precision: bool = False,
        score_threshold: float | None = None,
        resize: int | None = None,
        max_size: int | None = None,
        batch: int | None = None,
    ) -> Self:
        """Open a checkpoint, an .onnx file, a TensorRT .plan or .engine, or the URL of a model on a Triton server."""
        runtime = load_runtime(model, device, full_precision)
        return cls(runtime, score_threshold, resize=resize, max_size=max_size, batch=batch)

    def __call__(self, image: Image) -> Detections:
        """The objects in one image, best first, in its own pixels."""
        size = size_of(image)
        scale = self.spec.input.scale_for(*size)
        if not self._fits(size, scale):
            return self._large(image, size, scale)
        if isinstance(image, np.ndarray):
            frame = self._frame(check_pixels(image, self.spec.input, "the array"), scale)
        else:
            with opened(image, self.spec.input) as read:
                frame = self._read(read, (0, 0, *size), scale)
        frame.source = _source(image)
        self._run([frame])
        return self._result(frame)

    def stream(
        self, images: Iterable[Image], on_error: Callable[[OdtkError], None] | None = None
    ) -> Iterator[Detections]:
        """The objects in each image, lazily and in order. Images are decoded ahead, in threads, and run in batches.

        An unreadable image raises at its turn. Given `on_error`, that is called instead, and the result is empty.
        """
        for frame in self._finished(map(self._job, images)):
            try:
                found = self._result(frame) if frame.instead is None else frame.instead()
            except UnreadableImage as error:
                if on_error is None:
                    raise
                on_error(error)
                found = self._result(Frame())
            yield found

    @property
    def _budget(self) -> int:
        """How many pixels may wait to be decoded, and how many for their batch."""
        return max(4 * self.runtime.batch_pixels, 1 << 23, (self.batch or 0) << 20)

    def _finished(self, jobs: Iterable[tuple[Callable[[], Frame], int]]) -> Iterator[Frame]:
        def batch_for(pixels: int) -> int:
            return self.batch or self.runtime.batch_pixels // pixels

        return batched(prefetch(jobs, self._budget), self._run, batch_for, self._budget)

    def _weight(self, pixels: float) -> int:
        """What a job counts for against the budget. Two always fit, so that decoding overlaps with the network."""
        return min(max(int(pixels), math.prod(self._fixed or [_LEAST_WEIGHT])), self._budget // 2)

    def _job(self, image: Image) -> tuple[Callable[[], Frame], int]:
        """What a thread can do for an image ahead of its turn."""
        try:
            size = size_of(image)
        except UnreadableImage as error:
            return partial(Frame, instead=partial(_raise, error)), _LEAST_WEIGHT
        scale, count, source = self.spec.input.scale_for(*size), math.prod(size), _source(image)
        if count > _MOST_AHEAD:
            return partial(Frame, instead=partial(self, image)), self._budget + 1
        image = image.copy() if isinstance(image, np.ndarray) else image  # a camera's loop may reuse its buffer

        def prepare() -> Frame:
            try:
                with opened(image, self.spec.input) as read:
                    pixels = read(0, 0, *size)
            except UnreadableImage as error:
                return Frame(instead=partial(_raise, error))
            if pixels is None or self._fits(size, scale):
                return replace(self._frame(pixels, scale), source=source)
            return Frame(instead=lambda: replace(self._large(pixels, size, scale), source=source))

        return prepare, self._weight(count * max(scale, 1) ** 2)

    def _fits(self, size: tuple[int, int], scale: float) -> bool:
        width, height = round(size[0] * scale), round(size[1] * scale)
        if fixed := self._fixed:
            return height <= fixed[0] and width <= fixed[1]
        return width * height <= self._tile**2

    def _frame(self, pixels: np.ndarray | None, scale: float, window: Window | None = None) -> Frame:
        if pixels is None:
            return Frame()
        pixels = rescale(pixels, scale)
        if window is not None:
            pixels = pixels[: window.height, : window.width]
        return Frame(padded(pixels, self.spec.input, self._fixed), pixels.shape[:2], scale)

    def _read(self, read: Read, area: tuple[int, int, int, int], scale: float, window: Window | None = None) -> Frame:
        """A frame of part of an image. A huge part that is to be scaled down is shrunk as it is read."""
        factor = max(int(1 / scale), 1) if area[2] * area[3] > _MOST_AHEAD else 1
        frame = self._frame(shrunk(read, *area, factor), scale * factor, window)
        frame.scale = scale
        return frame

    def _run(self, frames: list[Frame]) -> None:
        """Run frames of one size, and let go of their pixels."""
        canvases = [each.canvas for each in frames if each.canvas is not None]
        if not canvases:
            return
        try:
            results = self.runtime(
                np.stack(canvases) if canvases[1:] else canvases[0][None],
                self.score_threshold,
                [Size(*each.size[::-1]) for each in frames if each.canvas is not None],
            )
        except CapacityReached:
            if len(frames) > 1:
                for frame in frames:
                    self._run([frame])
                return
            results = [self._in_pieces(canvases[0], frames[0].size)]
        for frame, found in zip(frames, results, strict=True):
            frame.canvas, frame.found = None, found

    def _result(self, frame: Frame) -> Detections:
        found = frame.found
        if found is None:
            found = Detections(np.empty((0, 5)), np.empty(0, np.float32), np.empty(0, np.int64))
        boxes = found.boxes.astype(np.float64)
        if frame.scale != 1:
            boxes[:, :4] /= frame.scale
        return Detections(boxes, found.scores, found.labels, self._names, self.spec.heading, frame.source)

    def _large(self, image: Image, size: tuple[int, int], scale: float) -> Detections:
        scaled = max(round(size[1] * scale), 1), max(round(size[0] * scale), 1)
        with opened(image, self.spec.input) as read:
            look: Look = partial(self._look, read, size, scale)
            if self.tile_log is not None and not isinstance(image, np.ndarray):
                look = partial(_logged, look, self.tile_log, image)
            found = scan(look, scaled, self._fixed or (self._tile, self._tile), self.spec)
        return self._result(Frame(scale=scale, found=found, source=_source(image)))

    def _in_pieces(self, canvas: np.ndarray, size: tuple[int, int]) -> Detections:
        """Scan a frame that overflowed its runtime in smaller tiles, each of which may be split again."""
        if max(size) <= _SMALLEST_PIECE:
            raise OdtkError(
                f"{size[1]} x {size[0]} pixels hold more objects than the exported model has room for; "
                "raise --score-threshold, or export it with room for more"
            )
        side = max(size) * 2 // 3
        look = partial(self._look, windows_of(canvas), size[::-1], 1.0)
        return scan(look, size, (side, side), self.spec)

    def _look(self, read: Read, size: tuple[int, int], scale: float, windows: Sequence[Window]) -> Iterator[Detections]:
        """The objects in windows of an image `size` wide and high. Windows and boxes are in scaled pixels."""
        origins = [(int(each.left / scale), int(each.top / scale)) for each in windows]

        def prepare(window: Window, origin: tuple[int, int]) -> Frame:
            width = min(math.ceil(window.width / scale), size[0] - origin[0])
            height = min(math.ceil(window.height / scale), size[1] - origin[1])
            return self._read(read, (*origin, width, height), scale, window)

        jobs = (
            (partial(prepare, window, origin), self._weight(window.width * window.height / min(scale, 1) ** 2))
            for window, origin in zip(windows, origins, strict=True)
        )
        for frame, origin in zip(self._finished(jobs), origins, strict=True):
            found = self._result(Frame(found=frame.found))
            found.boxes[:, :2] += (origin[0] * scale, origin[1] * scale)
            yield found


def _logged(look: Look, log: TileLog, image: PathLike, windows: Sequence[Window]) -> Iterator[Detections]:
    known = [log.recall(image, window) for window in windows]
    fresh = iter(look([window for window, found in zip(windows, known, strict=True) if found is None]))
    for done, (window, found) in enumerate(zip(windows, known, strict=True), 1):
        if found is None:
            found = next(fresh)
            log.record(image, window, found, done / len(windows))
        yield found


def _source(image: Image) -> Path | weakref.ref[np.ndarray]:
    return weakref.ref(image) if isinstance(image, np.ndarray) else Path(image)


def _raise(error: OdtkError) -> NoReturn:
    raise error
