"""A trained model, ready to call on images of any size."""

import copy
import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from msgspec import structs

from odtk._utils.atomic import PathLike
from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.images import Image, ImageReader, UnreadableImage, image_size, list_images, open_image
from odtk.inference.batching import Request, preprocess
from odtk.inference.predictor import MAX_PREFETCHED_PIXELS, Predictor, TileLog
from odtk.inference.runtimes.base import Runtime, load_runtime
from odtk.inference.scaling import Scale, ScaleChooser, Scaling
from odtk.spec import MAX_RESIZE

Source = Path | weakref.ref[np.ndarray]
HasData = Callable[[np.ndarray], np.ndarray]  # as `ImageReader.has_data`


class _Decoded(NamedTuple):
    """An image of a stream that was decoded ahead of its turn."""

    source: Source
    pixels: np.ndarray
    has_data: HasData
    scales: Sequence[Scale]
    has_run: bool  # in a batch, at the first of its scales. Otherwise it needs tiles


class _Deferred(NamedTuple):
    """An image of a stream that is detected at its turn, by itself."""

    source: Source
    image: Image


_StreamItem = _Decoded | _Deferred


class Detector:
    """Finds objects in an image file or an RGB array, in tiles if it is too large for one pass.

    `score_threshold` is the model's own by default. `scaling` says how to scale an image of another size than the
    training images; `resize` instead scales each image to that short side, and `max_size` limits the long one.
    `batch` is the most images or tiles in one pass.
    """

    def __init__(
        self,
        runtime: Runtime,
        score_threshold: float | None = None,
        *,
        scaling: Scaling = "auto",
        resize: int | None = None,
        max_size: int | None = None,
        batch: int | None = None,
    ) -> None:
        if score_threshold is None:
            score_threshold = max(runtime.spec.score_threshold, runtime.min_score_threshold)
        if not 0 <= score_threshold <= 1:
            raise OdtkError(f"{option('score_threshold', score_threshold)}: must be from 0 to 1")
        for name, value in (("resize", resize), ("max_size", max_size), ("batch", batch)):
            if value is not None and value < 1:
                raise OdtkError(f"{option(name, value)}: must be at least 1")
        if resize and resize > MAX_RESIZE:
            raise OdtkError(f"{option('resize', resize)} is past the limit of {MAX_RESIZE:,}")
        if resize and scaling != "auto":
            raise OdtkError(f"give {option('resize')} or {option('scaling')}, not both")
        stored = runtime.spec.input
        input_spec = structs.replace(stored, resize=resize or stored.resize, max_size=max_size or stored.max_size)
        self.spec = structs.replace(runtime.spec, input=input_spec)
        self.runtime, self.score_threshold, self.scaling, self.batch = runtime, score_threshold, scaling, batch
        self.scalings: Counter[str] = Counter()  # how many images were scaled by each `scaling.Method`
        self.tile_log: TileLog | None = None
        self._names, self._chooser = self.spec.names, ScaleChooser(self.spec, scaling)

    @classmethod
    def load(
        cls,
        model: PathLike,
        *,
        device: str | None = None,
        full_precision: bool = False,
        score_threshold: float | None = None,
        scaling: Scaling = "auto",
        resize: int | None = None,
        max_size: int | None = None,
        batch: int | None = None,
    ) -> Self:
        """Open a checkpoint, an .onnx file, a TensorRT .plan or .engine, or the URL of a model on a Triton server."""
        runtime = load_runtime(model, device, full_precision)
        return cls(runtime, score_threshold, scaling=scaling, resize=resize, max_size=max_size, batch=batch)

    def for_video(self) -> Self:
        """A copy for the frames of one video. It keeps the scale that suits the first frames with objects in them."""
        other = copy.copy(self)
        other._chooser = ScaleChooser(self.spec, self.scaling, video=True)
        return other

    def __call__(self, image: Image) -> Detections:
        """The objects in one image, best first, in its own pixels."""
        return self._detect(image, _source_of(image))

    def stream(
        self, images: Iterable[Image] | PathLike, on_error: Callable[[OdtkError], None] | None = None
    ) -> Iterator[Detections]:
        """The objects in each image, lazily and in order. Images are decoded ahead, in threads, and run in batches.

        `images` may also be a folder, whose images come in the order of their names. An unreadable image raises at
        its turn. Given `on_error`, that is called instead, and the result is empty.
        """
        if isinstance(images, str | os.PathLike):
            images = list_images(images)
        elif isinstance(images, np.ndarray) and (images.ndim < 3 or images.shape[2:] == (self.spec.input.bands,)):
            raise OdtkError(
                f"an array of shape {images.shape} is one image: call the detector on it, or put it in a list"
            )
        predictor = self._predictor()
        for item, first_pass in predictor.run_prefetched(self._prefetch_task(image, predictor) for image in images):
            try:
                if isinstance(item, _Deferred):
                    found = self._detect(item.image, item.source)
                else:
                    with open_image(item.pixels, self.spec.input) as reader:
                        found = self._at_best_scale(reader, item.scales, first_pass if item.has_run else None)
                    found = self._finished(found, item.has_data, item.source)
            except UnreadableImage as error:
                if on_error is None:
                    raise
                on_error(error)
                found = replace(Detections.empty(), names=self._names, heading=self.spec.heading)
            yield found

    def _predictor(self) -> Predictor:
        for_comparing = max(self._chooser.needed_threshold, self.runtime.min_score_threshold)
        return Predictor(self.runtime, self.spec, min(self.score_threshold, for_comparing), self.batch)

    def _detect(self, image: Image, source: Source) -> Detections:
        with open_image(image, self.spec.input) as reader:
            scales = self._chooser.candidates(image, reader.size)
            log = (self.tile_log, source) if self.tile_log and isinstance(source, Path) else None
            return self._finished(self._at_best_scale(reader, scales, log=log), reader.has_data, source)

    def _at_best_scale(
        self,
        reader: ImageReader,
        scales: Sequence[Scale],
        first_pass: Detections | None = None,
        log: tuple[TileLog, Path] | None = None,
    ) -> Detections:
        """Boxes in the image's pixels. `first_pass` is the network's result at the first scale, if that has run."""

        def detect(scale: Scale) -> Detections:
            # The log tells tiles apart by position alone, so it serves one scale: the one that gives many tiles.
            own_log = log if scale == max(scales) else None
            return self._predictor().predict(reader, scale.factor, own_log).scaled(1 / scale.factor)

        scale = scales[0]
        found = detect(scale) if first_pass is None else first_pass.scaled(1 / scale.factor)
        if len(scales) > 1:
            scale, found = self._chooser.choose(reader, scales, found, detect)
        self.scalings[scale.method] += 1
        return found

    def _finished(self, found: Detections, has_data: HasData, source: Source) -> Detections:
        keep = (found.scores > self.score_threshold) & has_data(found.boxes[:, :2])
        found = found if keep.all() else found[keep]
        return replace(found, names=self._names, heading=self.spec.heading, source=source)

    def _prefetch_task(self, image: Image, predictor: Predictor) -> tuple[Callable[[], Request[_StreamItem]], int]:
        """What a thread can do for an image ahead of its turn, and its weight. A fault is raised again at that turn."""
        source = _source_of(image)

        def defer() -> Request[_StreamItem]:
            return Request(_Deferred(source, image))  # the copy, once there is one

        try:
            size = image_size(image)
            scales = self._chooser.candidates(image, size)
        except UnreadableImage:
            return defer, predictor.task_weight(0)
        if size.area > MAX_PREFETCHED_PIXELS:
            return defer, predictor.pixel_budget + 1  # so that nothing is read past it
        image = image.copy() if isinstance(image, np.ndarray) else image  # a camera's loop may reuse its buffer

        def decode() -> Request[_StreamItem]:
            try:
                with open_image(image, self.spec.input) as reader:
                    pixels = reader.read()
            except UnreadableImage:
                return defer()
            # Once decoded, nodata is mere padding, so only a first pass can follow from here.
            if pixels is None or (reader.has_met_nodata and len(scales) > 1):
                return defer()
            network_input = None
            if predictor.fits_one_pass(size, scales[0].factor):
                spec, fixed_size = self.spec.input, self.runtime.fixed_size
                network_input = preprocess(pixels, scales[0].factor, spec, fixed_size, has_nodata=reader.has_met_nodata)
            item = _Decoded(source, pixels, reader.has_data, scales, has_run=network_input is not None)
            return Request(item, network_input, size.area)

        return decode, predictor.task_weight(size.area * max(scales[0].factor, 1) ** 2)


def _source_of(image: Image) -> Source:
    if isinstance(image, np.ndarray):
        return weakref.ref(image)
    if not isinstance(image, str | os.PathLike):
        raise OdtkError(f"an image must be a path or a NumPy array, not {type(image).__name__}")
    return Path(image)
