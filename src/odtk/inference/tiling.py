"""Covering a scene with overlapping tiles, and merging their results so that each object appears once and whole.

Each tile is responsible for the objects whose centres lie in its core, which ends half-way through the overlap. An
object no longer than the overlap is therefore whole in its own tile. A longer one is truncated, and is detected again
in a window centred on it. All lengths here are in the network's pixels.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from odtk.detections import Detections
from odtk.geometry import box_iou, nms, to_corners
from odtk.images import Window
from odtk.spec import ModelSpec, Size

CORE_MARGIN = 8  # two tiles may place one centre this far apart, so their cores share a strip, which NMS then settles
EDGE_MARGIN = 6  # a box this near a tile's edge may go on beyond it
MAX_OVERLAP_RATIO, MAX_OVERLAP_FLOOR = 1 / 8, 128  # tiles overlap by at most the greater of these
MAX_REDETECTIONS = 3  # for one object
REDETECTION_CONTEXT = 128  # added to twice an object's extent, for the window in which it is detected again
CONTAINED_RATIO = 0.5  # a box of the whole object holds at least this much of a truncated box
TOUCHING_RATIO = 0.05  # truncated boxes that overlap by more are taken for parts of one object

DetectInWindows = Callable[[Sequence[Window]], Iterable[Detections]]  # the results are in the scene's coordinates


class Span(NamedTuple):
    """A tile along one axis, and its core."""

    start: int
    length: int
    core_start: float
    core_end: float


def spans(side: int, tile: int, overlap: int, alignment: int) -> list[Span]:
    """The fewest tiles that cover a side, no longer than they need be.

    They start on multiples of `alignment`, the network's coarsest stride, so all see an object on the same grid.
    """
    if side <= tile:
        return [Span(0, side, -math.inf, math.inf)]
    alignment = alignment if tile >= 2 * alignment else max(tile // 4, 1)
    overlap = min(math.ceil(overlap / alignment), tile // alignment // 2) * alignment
    count = math.ceil((side - overlap) / ((tile - overlap) // alignment * alignment))
    stride = math.ceil((side - overlap) / count / alignment) * alignment
    starts = range(0, side - overlap, stride)
    cores = pairwise([-math.inf, *(start + overlap / 2 for start in starts[1:]), math.inf])
    return [Span(start, min(stride + overlap, side - start), *core) for start, core in zip(starts, cores, strict=True)]


def detect_in_tiles(detect: DetectInWindows, scene: Size, tile: Size, spec: ModelSpec) -> Detections:
    """Everything in a scene, best first."""

    def spans_along(side: int, tile_side: int) -> list[Span]:
        max_overlap = max(int(tile_side * MAX_OVERLAP_RATIO), MAX_OVERLAP_FLOOR)
        overlap = min(math.ceil(spec.input.object_size) + 2 * CORE_MARGIN, max_overlap)
        return spans(side, tile_side, overlap, spec.input.multiple)

    grid = list(product(spans_along(scene.height, tile.height), spans_along(scene.width, tile.width)))
    windows = [Window(x.start, y.start, x.length, y.length) for y, x in grid]
    whole, truncated = [], []
    for (y, x), window, found in zip(grid, windows, detect(windows), strict=True):
        found = found[_is_in_core(found.boxes[:, 0], x) & _is_in_core(found.boxes[:, 1], y)]
        is_truncated = _is_truncated(found.boxes, window, scene)
        whole.append(found[~is_truncated])
        truncated.append(found[is_truncated])
    if len(grid) == 1:
        return whole[0]
    found = Detections.concatenate(whole)
    redetected = _redetect_truncated(Detections.concatenate(truncated), found, detect, scene, tile, spec)
    found = Detections.concatenate([found, *redetected])
    return found[nms(found.boxes, found.scores, spec.nms_iou, found.labels)]


def _is_in_core(positions: np.ndarray, span: Span) -> np.ndarray:
    return (positions >= span.core_start - CORE_MARGIN) & (positions < span.core_end + CORE_MARGIN)


def _is_truncated(boxes: np.ndarray, window: Window, scene: Size) -> np.ndarray:
    """Which boxes reach an edge of the window that is not an edge of the scene."""
    corners, start = to_corners(boxes), np.array([window.left, window.top])
    end = start + np.array([window.width, window.height])
    reaches_start = (corners.min(1) < start + EDGE_MARGIN) & (start > 0)
    reaches_end = (corners.max(1) > end - EDGE_MARGIN) & (end < scene)
    return (reaches_start | reaches_end).any(1)


def _contained_ratio(parts: Detections, others: Detections) -> np.ndarray:
    """(N, M): how much of each part lies in each other box of its class."""
    return box_iou(parts.boxes, others.boxes, over="first") * (parts.labels[:, None] == others.labels)


def _redetect_truncated(
    truncated: Detections, whole: Detections, detect: DetectInWindows, scene: Size, tile: Size, spec: ModelSpec
) -> Iterator[Detections]:
    """Run the model again on a window centred on each box that a tile's edge cuts off.

    A box whose object another tile saw whole is dropped instead.
    """
    truncated = truncated[np.argsort(-truncated.scores, kind="stable")]
    whole = whole[np.argsort(whole.boxes[:, 0])]
    sorted_x, longest_side = whole.boxes[:, 0].copy(), whole.boxes[:, 2:4].max(initial=0)
    is_pending = np.ones(len(truncated), bool)
    for row in range(len(truncated)):
        if not is_pending[row]:
            continue
        part = truncated[row]
        min_score = min(part.scores[0], spec.score_threshold)
        x, reach = part.boxes[0, 0], longest_side + part.boxes[0, 2:4].max()
        nearby = whole[slice(*np.searchsorted(sorted_x, (x - reach, x + reach)))]
        if ((_contained_ratio(part, nearby)[0] > CONTAINED_RATIO) & (nearby.scores > min_score)).any():
            continue
        if part.scores[0] < spec.score_threshold / 2:  # too doubtful to be worth a pass of the network
            yield part
            continue
        is_same_object = is_pending & (_contained_ratio(part, truncated)[0] > TOUCHING_RATIO)
        is_same_object[row] = True
        best, extent = part, truncated[is_same_object]
        for _ in range(MAX_REDETECTIONS):  # each may show that the object goes on further still
            window = _window_around(to_corners(extent.boxes).reshape(-1, 2), scene, tile, spec.input.multiple)
            (found,) = detect([window])
            contains_best = (_contained_ratio(best, found)[0] > CONTAINED_RATIO) & (found.scores > min_score / 2)
            if not contains_best.any():
                break
            best = extent = found[contains_best.argmax()]
            if not _is_truncated(best.boxes, window, scene)[0]:
                break
        is_pending &= _contained_ratio(truncated, best)[:, 0] <= CONTAINED_RATIO
        yield best


def _window_around(points: np.ndarray, scene: Size, tile: Size, multiple: int) -> Window:
    """A window with the points in its middle and as much room again around them, so far as a tile allows."""
    low, high = points.min(0), points.max(0)
    wanted_side = np.ceil((2 * (high - low).max() + REDETECTION_CONTEXT) / multiple) * multiple
    sides = np.minimum(wanted_side, np.minimum(tile, scene))
    start = np.clip((low + high - sides) / 2, 0, np.subtract(scene, sides))
    return Window(*(int(each) for each in (*start, *sides)))
