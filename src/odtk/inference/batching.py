"""One pass of the network, over a whole image or a tile, and the gathering of such passes into batches."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from odtk.detections import Detections
from odtk.images.preprocess import with_all_bands
from odtk.spec import InputSpec

_MOST_WAITING = 512


@dataclass(eq=False, slots=True)
class Frame:
    canvas: np.ndarray | None = None  # scaled and padded; None once run, or where there is nothing to run
    size: tuple[int, int] = (0, 0)  # height and width before padding
    scale: float = 1.0  # network pixels for one of the image's
    found: Detections | None = None  # in the canvas's pixels
    source: Path | weakref.ref[np.ndarray] | None = None
    instead: Callable[[], Detections] | None = None  # stands for an image that is not one pass, and is called in turn


@lru_cache(16)
def _blank_row(spec: InputSpec, width: int) -> np.ndarray:
    """Copying whole rows is many times as fast as broadcasting one pixel."""
    return np.tile(spec.fill, (width, 1))


def padded(pixels: np.ndarray, spec: InputSpec, fixed_size: tuple[int, int] | None) -> np.ndarray:
    """(H, W, C) with all the model's bands, padded right and below. An array that already fits is not copied."""
    pixels = with_all_bands(pixels, spec)
    height, width = pixels.shape[:2]
    size = fixed_size or (spec.padded(height), spec.padded(width))
    if size == (height, width):
        return pixels if pixels.flags.carray else pixels.copy()
    canvas, blank = np.empty((*size, spec.bands), pixels.dtype), _blank_row(spec, size[1])
    canvas[:height, :width] = pixels
    canvas[:height, width:] = blank[width:]
    canvas[height:] = blank
    return canvas


def batched(
    frames: Iterable[Frame], run: Callable[[list[Frame]], None], batch_for: Callable[[int], int], budget: int
) -> Iterator[Frame]:
    """The same frames in order, each once it has run. At most `budget` pixels wait for their batches to fill.

    Only canvases of one size share a batch, because more padding would change an image's answer.
    """
    waiting: deque[Frame] = deque()
    groups: dict[tuple[int, int], list[Frame]] = {}

    def shape_of(canvas: np.ndarray) -> tuple[int, int]:
        return canvas.shape[0], canvas.shape[1]

    for frame in chain(frames, [None]):
        if frame is not None:
            waiting.append(frame)
            if frame.canvas is not None:
                height, width = shape = shape_of(frame.canvas)
                groups.setdefault(shape, []).append(frame)
                if len(groups[shape]) >= batch_for(height * width):
                    run(groups.pop(shape))
        while waiting:
            if (canvas := waiting[0].canvas) is not None:
                load = sum(height * width * len(group) for (height, width), group in groups.items())
                if frame is not None and frame.instead is None and load <= budget and len(waiting) < _MOST_WAITING:
                    break
                run(groups.pop(shape_of(canvas)))
            yield waiting.popleft()
