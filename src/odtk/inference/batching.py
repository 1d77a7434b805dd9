"""The network's input for one image or tile, and the gathering of such inputs into batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odtk.detections import Detections
from odtk.images.preprocess import letterbox, rescale
from odtk.spec import InputSpec, Size

_MAX_WAITING_ITEMS = 512


class NetworkInput(NamedTuple):
    pixels: np.ndarray  # (H, W, C), scaled and padded
    size: Size  # before padding
    origin: tuple[float, float] = (0, 0)  # x and y of its corner, where nodata was trimmed off


def preprocess(
    pixels: np.ndarray,
    scale: float,
    spec: InputSpec,
    fixed_size: Size | None,
    limit: Size | None = None,
    has_nodata: bool = False,
) -> NetworkInput:
    """Scale, and letterbox. Rounding can leave a scaled tile a pixel too large, so `limit` cuts it back.

    Margins of nodata, which have the colour of padding, are trimmed, so that the answer is that of the bare image.
    """
    left = top = 0
    if has_nodata and (is_data := (pixels != spec.fill[: pixels.shape[2]]).any(2)).any():
        (top, bottom), (left, right) = (np.flatnonzero(is_data.any(axis))[[0, -1]] for axis in (1, 0))
        pixels = pixels[top : bottom + 1, left : right + 1]
    pixels = rescale(pixels, scale)
    if limit is not None:
        pixels = pixels[: limit.height, : limit.width]
    return NetworkInput(letterbox(pixels, spec, fixed_size), Size.of(pixels), (left * scale, top * scale))


class Request[T](NamedTuple):
    """An item that waits for the network. Without an input, it only keeps its place in the order."""

    item: T
    input: NetworkInput | None = None
    held_pixels: int = 0  # what the item keeps in memory besides its input


@dataclass(eq=False, slots=True)
class _Waiting[T]:
    item: T
    input: NetworkInput | None  # None once it has run
    weight: int
    found: Detections


def run_in_batches[T](
    requests: Iterable[Request[T]],
    run: Callable[[Sequence[NetworkInput]], list[Detections]],
    batch_size_for: Callable[[Size], int],
    pixel_budget: int,
) -> Iterator[tuple[T, Detections]]:
    """Each item with what `run` found in its input, in order. At most `pixel_budget` pixels wait for a batch to fill.

    Only inputs of one padded size share a batch, because more padding would change an image's answer.
    """
    queue: deque[_Waiting[T]] = deque()
    batches: dict[Size, list[_Waiting[T]]] = {}
    waiting_pixels = 0

    def run_batch(size: Size) -> None:
        batch = batches.pop(size)
        for entry, found in zip(batch, run([each.input for each in batch if each.input]), strict=True):
            entry.input, entry.found = None, found

    def pop_first() -> tuple[T, Detections]:
        nonlocal waiting_pixels
        if queue[0].input is not None:
            run_batch(Size.of(queue[0].input.pixels))
        first = queue.popleft()
        waiting_pixels -= first.weight
        return first.item, first.found

    nothing = Detections.empty()
    for item, network_input, held_pixels in requests:
        queue.append(entry := _Waiting(item, network_input, held_pixels, nothing))
        if network_input is not None:
            size = Size.of(network_input.pixels)
            entry.weight += size.area
            batches.setdefault(size, []).append(entry)
            if len(batches[size]) >= batch_size_for(size):
                run_batch(size)
        waiting_pixels += entry.weight
        while queue and (queue[0].input is None or waiting_pixels > pixel_budget or len(queue) >= _MAX_WAITING_ITEMS):
            yield pop_first()
    while queue:
        yield pop_first()
