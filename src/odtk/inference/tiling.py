"""Covering a scene with overlapping tiles, and joining what they saw so that each object appears once and whole.

Each tile answers for the objects whose centres lie in its core, which ends half-way through the overlap. An object no
longer than the overlap is therefore whole in its own tile. A longer one is cut, and gets a tile centred on it.
All lengths here are in the network's pixels.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from odtk.detections import Detections
from odtk.geometry import box_iou, nms, to_corners
from odtk.spec import ModelSpec

SLACK = 8  # two tiles may place one centre this far apart, so their cores share a strip, which NMS then settles
EDGE = 6  # a box this near a tile's edge may go on beyond it
MOST_LOOKS = 3
COVERED = 0.5  # the share of a cut box that a box of the whole object holds, at the least


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Span(NamedTuple):
    """A tile along one axis, and the part of that axis which it answers for."""

    start: int
    length: int
    low: float
    high: float


Look = Callable[[Sequence[Window]], Iterable[Detections]]  # the objects in each window, in the scene's coordinates


def spans(side: int, tile: int, overlap: int, step: int) -> list[Span]:
    """The fewest tiles that cover a side, no longer than they need be.

    They start on multiples of `step`, the network's coarsest stride, so all of them see an object on the same grid.
    """
    if side <= tile:
        return [Span(0, side, -math.inf, math.inf)]
    step = step if tile >= 2 * step else max(tile // 4, 1)
    overlap = min(math.ceil(overlap / step), tile // step // 2) * step
    count = math.ceil((side - overlap) / ((tile - overlap) // step * step))
    stride = math.ceil((side - overlap) / count / step) * step
    starts = range(0, side - overlap, stride)
    borders = pairwise([-math.inf, *(start + overlap / 2 for start in starts[1:]), math.inf])
    return [
        Span(start, min(stride + overlap, side - start), *core) for start, core in zip(starts, borders, strict=True)
    ]


def scan(look: Look, size: tuple[int, int], tile: tuple[int, int], spec: ModelSpec) -> Detections:
    """Everything in a scene, best first. `size` and `tile` are a height and a width."""
    wanted = math.ceil(spec.input.object_size) + 2 * SLACK
    rows, columns = (
        spans(side, most, min(wanted, max(most // 8, 128)), spec.input.multiple)
        for side, most in zip(size, tile, strict=True)
    )
    grid = list(product(rows, columns))
    windows = [Window(x.start, y.start, x.length, y.length) for y, x in grid]
    whole, cut = [], []
    for (y, x), window, found in zip(grid, windows, look(windows), strict=True):
        centres = found.boxes[:, :2]
        found = found[
            ((centres >= (x.low - SLACK, y.low - SLACK)) & (centres < (x.high + SLACK, y.high + SLACK))).all(1)
        ]
        is_cut = _is_cut(found.boxes, window, size)
        whole.append(found[~is_cut])
        cut.append(found[is_cut])
    if len(grid) == 1:
        return whole[0]
    found = _joined([*whole, *_mended(_joined(cut), _joined(whole), look, size, tile, spec)])
    return found[nms(found.boxes, found.scores, spec.nms_iou, found.labels)]


def _joined(parts: Sequence[Detections]) -> Detections:
    boxes, scores, labels = zip(*((each.boxes, each.scores, each.labels) for each in parts), strict=True)
    return Detections(np.concatenate(boxes), np.concatenate(scores), np.concatenate(labels))


def _is_cut(boxes: np.ndarray, window: Window, size: tuple[int, int]) -> np.ndarray:
    """Which boxes reach an edge of the window that is not an edge of the scene."""
    corners, start = to_corners(boxes), np.array(window[:2])
    end = start + window[2:]
    before, after = (corners.min(1) < start + EDGE) & (start > 0), (corners.max(1) > end - EDGE) & (end < size[::-1])
    return (before | after).any(1)


def _shares(pieces: Detections, others: Detections) -> np.ndarray:
    """(N, M): how much of each piece lies in each other box of its class."""
    return box_iou(pieces.boxes, others.boxes, over="first") * (pieces.labels[:, None] == others.labels)


def _mended(
    cut: Detections, whole: Detections, look: Look, size: tuple[int, int], tile: tuple[int, int], spec: ModelSpec
) -> Iterator[Detections]:
    """What stands in for the cut boxes: nothing if a tile saw the object whole, or else the result of a second look."""
    cut = cut[np.argsort(-cut.scores, kind="stable")]
    whole = whole[np.argsort(whole.boxes[:, 0])]
    across, longest = whole.boxes[:, 0].copy(), whole.boxes[:, 2:4].max(initial=0)
    open_ = np.ones(len(cut), bool)
    for row in range(len(cut)):
        if not open_[row]:
            continue
        piece = cut[row]
        score = piece.scores[0]
        x, reach = piece.boxes[0, 0], longest + piece.boxes[0, 2:4].max()
        near = whole[slice(*np.searchsorted(across, (x - reach, x + reach)))]
        if ((_shares(piece, near)[0] > COVERED) & (near.scores > min(score, spec.score_threshold))).any():
            continue
        if score < spec.score_threshold / 2:  # too doubtful to be worth a pass of the network
            yield piece
            continue
        best, extent = piece, cut[open_ & (_shares(piece, cut)[0] > 0.05) | (np.arange(len(cut)) == row)]
        for _ in range(MOST_LOOKS):  # each look may show that the object goes on further still
            window = _around(to_corners(extent.boxes).reshape(-1, 2), size, tile, spec.input.multiple)
            (seen,) = look([window])
            holds = (_shares(best, seen)[0] > COVERED) & (seen.scores > min(score, spec.score_threshold) / 2)
            if not holds.any():
                break
            best = extent = seen[holds.argmax()]
            if not _is_cut(best.boxes, window, size)[0]:
                break
        open_ &= _shares(cut, best)[:, 0] <= COVERED
        yield best


def _around(points: np.ndarray, size: tuple[int, int], tile: tuple[int, int], step: int) -> Window:
    """A window with the points in its middle and as much room again around them, so far as a tile allows."""
    low, high, scene = points.min(0), points.max(0), np.array(size[::-1])
    sides = np.minimum(np.ceil((2 * (high - low).max() + 128) / step) * step, np.minimum(tile[::-1], scene))
    start = np.clip((low + high - sides) / 2, 0, scene - sides)
    return Window(*(int(each) for each in (*start, *sides)))
