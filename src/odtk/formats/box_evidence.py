"""How well each of the eight forms fits a file's five-number boxes. Every function gives scores (boxes, forms)."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from odtk import geometry
from odtk.formats.box_forms import FORMS
from odtk.formats.checks import MAX_COORDINATE
from odtk.formats.outlines import is_axis_aligned_rectangle
from odtk.formats.results import image_rows
from odtk.formats.source import LabelSource
from odtk.images import ImageReader, UnreadableImage, Window, open_image
from odtk.labels import LabelSet

SAMPLE_SIZE = 240  # boxes, for the evidence that is slow to compute
_LAYOUT_SAMPLE_SIZE = 20_000
_MAX_IMAGES = 60
_MAX_PIXELS = 60_000_000  # decoded in all
_PATCH_SIZE = 32
_ALIGNMENT_WEIGHT = 0.5  # against the contrast across a box's sides
_MAX_NEIGHBOURS = 100  # boxes of one image that are compared with each other


@dataclass(frozen=True)
class FiveNumberBoxes:
    """The boxes in question, with what else their file says about them."""

    numbers: np.ndarray  # (N, 5) as written
    image_index: np.ndarray  # (N,)
    scores: np.ndarray  # (N,) NaN for labels
    outline: Callable[[int], np.ndarray]  # the (K, 2) points of a row's polygon, if any

    def readings(self, rows: np.ndarray) -> np.ndarray:
        """The boxes (rows, forms, 5) that each form would make of these rows."""
        return np.stack([form.to_boxes(self.numbers[rows]) for form in FORMS], 1)


def evenly_spaced(rows: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) <= count else rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def _table(scores: list[np.ndarray]) -> np.ndarray:
    return np.reshape(scores, (-1, len(FORMS)))


def polygon_scores(boxes: FiveNumberBoxes, rows: np.ndarray) -> np.ndarray:
    """How closely each reading's sides touch the object's polygon. All poor fits score the same."""
    scores = []
    for row, readings in zip(rows, boxes.readings(rows), strict=True):
        points = boxes.outline(row)
        if len(points) < 3 or not (np.abs(points) < MAX_COORDINATE).all():
            continue
        offsets = (points @ [1, 1j])[:, None] - readings[:, :2] @ [1, 1j]
        if is_axis_aligned_rectangle(points):  # it may be a stand-in that says nothing of the angle
            gaps = np.abs(offsets[:4].mean(0))
        else:
            local = offsets * np.exp(-1j * readings[:, 4])
            reach = np.stack([local.real.max(0), local.imag.max(0), -local.real.min(0), -local.imag.min(0)], 1)
            gaps = np.abs(reach - np.tile(readings[:, 2:4], 2) / 2).max(1)
        scores.append(-np.minimum(gaps / np.hypot(*readings[0, 2:4]), 0.1))
    return _table(scores)


def true_box_scores(boxes: FiveNumberBoxes, found: LabelSet, truth: LabelSet, rows: np.ndarray) -> np.ndarray:
    """For the most confident detections, each reading's best IoU with a labelled object of its image."""
    images = image_rows(found, truth)[boxes.image_index]
    rows = most_confident(rows[images[rows] >= 0], boxes.scores, truth, SAMPLE_SIZE)
    scores = []
    for image, readings in zip(images[rows].tolist(), boxes.readings(rows), strict=True):
        scores.append(geometry.box_iou(readings, truth.boxes[truth.rows_of(image)]).max(1, initial=0))
    return _table(scores)


def most_confident(rows: np.ndarray, scores: np.ndarray, truth: LabelSet, count: int) -> np.ndarray:
    """A sample of the detections that are likely to be right: the best, as many as there are labelled objects."""
    return evenly_spaced(rows[np.argsort(-scores[rows], kind="stable")][: len(truth)], count)


def border_scores(boxes: FiveNumberBoxes, labels: LabelSet, rows: np.ndarray) -> np.ndarray:
    """How little of each reading's inner circle, which no angle moves, lies outside the image."""
    rows = evenly_spaced(rows, _LAYOUT_SAMPLE_SIZE)
    sizes = np.array([(labels.images[i].width, labels.images[i].height) for i in boxes.image_index[rows].tolist()])
    readings = boxes.readings(rows)
    radius = readings[..., 2:4].min(2, keepdims=True) / 2
    outside = np.maximum(radius - readings[..., :2], readings[..., :2] + radius - sizes[:, None]) / radius
    return -outside.clip(0).sum(2)[sizes.all(1)]


def overlap_scores(boxes: FiveNumberBoxes, rows: np.ndarray) -> np.ndarray:
    """How little of each reading its nearest neighbour covers. Read wrongly, boxes that lie side by side cross."""
    rows = rows[np.argsort(boxes.image_index[rows], kind="stable")]
    starts = np.r_[0, np.flatnonzero(np.diff(boxes.image_index[rows])) + 1, len(rows)]
    pairs: list[np.ndarray] = [np.empty((0, 2), int)]
    for image in evenly_spaced(np.flatnonzero(np.diff(starts) > 1), _MAX_IMAGES).tolist():
        mine = rows[starts[image] : starts[image + 1]][:_MAX_NEIGHBOURS]
        places = boxes.numbers[mine, :2] @ [1, 1j]
        distances = np.abs(places - places[:, None]) + np.diag(np.full(len(mine), np.inf))
        pairs.append(np.sort(np.c_[mine, mine[distances.argmin(1)]], 1))
    first, second = (boxes.readings(each) for each in np.unique(np.concatenate(pairs), axis=0).T)
    steps = np.linspace(-0.4, 0.4, 5)
    grid = steps[:, None, None, None] * first[..., 2] + 1j * steps[:, None, None] * first[..., 3]
    points = grid * np.exp(1j * first[..., 4]) + (first[..., :2] - second[..., :2]) @ [1, 1j]
    local = points * np.exp(-1j * second[..., 4])
    covered = (np.abs(local.real) < second[..., 2] / 2) & (np.abs(local.imag) < second[..., 3] / 2)
    return -covered.sum((0, 1)) / len(steps) ** 2


def pixel_scores(boxes: FiveNumberBoxes, labels: LabelSet, rows: np.ndarray, source: LabelSource) -> np.ndarray:
    """How strong an edge runs under each reading's sides, and how well the edges within it lie along them."""
    images = evenly_spaced(np.unique(boxes.image_index[rows]), _MAX_IMAGES)
    np.random.default_rng(0).shuffle(images)  # so that stopping early leaves a fair sample
    rows = rows[np.isin(boxes.image_index[rows], images)]
    scores: list[np.ndarray] = []
    decoded = 0
    for image, paths in zip(images, source.find([labels.images[i].file_name for i in images]), strict=True):
        if decoded > _MAX_PIXELS or len(scores) >= SAMPLE_SIZE:
            break
        if len(paths) != 1:
            continue
        mine = rows[boxes.image_index[rows] == image]
        with suppress(UnreadableImage), open_image(paths[0]) as reader:  # reported by whatever needs this image
            info, area = labels.images[image], min(reader.size.area, _MAX_PIXELS)
            if info.width and reader.size != (info.width, info.height):  # the labels are not for these pixels
                continue
            decoded += area
            quota = max(8, SAMPLE_SIZE // len(images), SAMPLE_SIZE * area // _MAX_PIXELS)
            scores += [_scores_of_one_box(reader, each) for each in boxes.readings(evenly_spaced(mine, quota))]
    return _table(scores)


def _scores_of_one_box(reader: ImageReader, readings: np.ndarray) -> np.ndarray:
    reach = 0.7 * np.hypot(*readings[0, 2:4]) + 4
    (left, top), (right, bottom) = readings[:, :2].min(0) - reach, readings[:, :2].max(0) + reach
    window = Window(int(left), int(top), int(right - left), int(bottom - top)).clipped(reader.size)
    if window.width * window.height > _MAX_PIXELS or (pixels := reader.read(window)) is None:
        return np.zeros(len(FORMS))
    readings = readings - (window.left, window.top, 0, 0, 0)
    return _side_contrast(pixels, readings) + _ALIGNMENT_WEIGHT * _edge_alignment(pixels, readings)


def _side_contrast(pixels: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """The mean logarithm of the step in colour across each of a reading's four sides."""
    w, h = readings[0, 2:4]
    along, across = np.linspace(-0.4, 0.4, 16)[:, None], np.arange(-2, 3) * max(1, 0.06 * min(w, h))
    bottom, right = along * w + 1j * (h / 2 + across), w / 2 + across + 1j * along * h
    sides = np.stack([bottom, right, -bottom, -right])[..., None]  # (side, along, across, form)
    points = sides * np.exp(1j * readings[:, 4]) + readings[:, :2] @ [1, 1j]
    profiles = _sample(pixels, points.real, points.imag).mean(1)  # (side, across, form, band)
    steps = np.abs(profiles[:, 2:] - profiles[:, :-2]).mean(3).max(1)
    return np.log(steps + 0.1 * steps.mean() + 1e-9).mean(0)


def _edge_alignment(pixels: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """How much edge lies around each reading's centre, and how much of it runs along the reading's sides."""
    w, h = readings[0, 2:4]
    scores = np.zeros(len(FORMS))
    axis = np.linspace(-1, 1, _PATCH_SIZE)
    disc = (4 - 4 * np.hypot(axis, axis[:, None])).clip(0, 1)
    for anchor in ("corner", "centre"):
        forms = np.array([form.anchor == anchor for form in FORMS])
        gradients = _gradients(pixels, readings[forms][0, :2], side=1.2 * max(w, h))
        strength = np.abs(gradients) + 1e-9
        weights = disc * strength**2
        long_side = np.exp(-1j * (readings[forms, 4] + np.pi / 2 * (h > w)))
        # Four times the angle rewards edges along either side, so squares and barcodes count too.
        along, square = ((weights * (gradients / strength) ** n).sum() / weights.sum() * long_side**n for n in (2, 4))
        scores[forms] = square.real - 0.5 * (1 - min(w, h) / max(w, h)) * along.real + np.log((disc * strength).sum())
    return scores


def _gradients(pixels: np.ndarray, centre: np.ndarray, side: float) -> np.ndarray:
    """The blurred square around a point, at a fixed size, as gx + i gy."""
    import cv2

    count = int(np.clip(side, 4, 4 * _PATCH_SIZE))
    steps = ((np.arange(count) + 0.5) / count - 0.5) * side
    patch = _sample(pixels, centre[0] + steps, centre[1] + steps[:, None]).mean(2)
    interpolation = cv2.INTER_AREA if count > _PATCH_SIZE else cv2.INTER_LINEAR
    patch = cv2.resize(patch, (_PATCH_SIZE, _PATCH_SIZE), interpolation=interpolation)
    down, right = np.gradient(cv2.GaussianBlur(patch, (0, 0), max(1.2, 0.7 * _PATCH_SIZE / count)).astype(np.float64))
    return np.asarray(right + 1j * down)


def _sample(pixels: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The pixels (..., bands) at these points. Outside the image, it is mirrored."""
    values = pixels[_mirrored(y, pixels.shape[0]), _mirrored(x, pixels.shape[1])].astype(np.float32)
    return np.nan_to_num(values, posinf=0, neginf=0) if pixels.dtype.kind == "f" else values


def _mirrored(coordinates: np.ndarray, size: int) -> np.ndarray:
    index = np.floor(coordinates).astype(int) % (2 * size)
    return np.minimum(index, 2 * size - 1 - index)
