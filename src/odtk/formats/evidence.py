"""Deciding which form a file's five-number boxes are in.

Each witness (the file's polygons, the pixels, the image borders) scores a sample of boxes under every form. A form is
ruled out when another wins clearly, box by box. ODTK's form stands unless it is ruled out.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from odtk.errors import OdtkError
from odtk.formats.box_forms import FORMS, ODTK, BoxForm
from odtk.formats.source import Source
from odtk.images import read_image
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)

_SAMPLE = 240  # boxes put to each witness
_MAX_IMAGES = 60
_MAX_PIXELS = 60_000_000  # decoded in all
_PATCH = 32


@dataclass(frozen=True)
class FiveNumbers:
    """The boxes in question, with what else their file says about them."""

    numbers: np.ndarray  # (N, 5) as written
    image_index: np.ndarray  # (N,)
    outline: Callable[[int], np.ndarray]  # the (K, 2) points of a row's polygon, if any

    def readings(self, rows: np.ndarray) -> np.ndarray:
        """The boxes (rows, forms, 5) that each form would make of these rows."""
        return np.stack([form.to_boxes(self.numbers[rows]) for form in FORMS], 1)


def settle(five: FiveNumbers, labels: LabelSet, source: Source, ours: bool) -> BoxForm:
    """The form to read the boxes in. Says so if it is not ODTK's, and stops if the evidence leaves several."""
    usable = np.flatnonzero((np.abs(five.numbers) < 1e8).all(1) & (five.numbers[:, 2:4] > 0).all(1))
    if not len(usable):
        return source.box_form or ODTK
    angles = np.abs(five.numbers[usable, 4])
    turned = usable[angles > 0.02]
    sample = np.union1d(_spread(turned, _SAMPLE), _spread(usable, _SAMPLE // 4))
    left = _survivors(FORMS, _polygon_scores(five, sample), margin=0.02, share=0.8, certainty=0)
    if ours and ODTK in left and left != FORMS:
        return ODTK
    if source.box_form is not None:
        if source.box_form not in left:
            logger.warning(f"{source.path}: read as {source.box_form}, as asked, though its own polygons fit {left[0]}")
        return source.box_form

    reasons = ["its polygons"] if left != FORMS else []

    def hear(reason: str, remaining: list[BoxForm]) -> None:
        if remaining and remaining != left:
            left[:] = remaining
            reasons.append(reason)

    def in_doubt() -> bool:
        readings = five.readings(sample)[:, [FORMS.index(form) for form in left]]
        change = readings - readings[:, :1]
        return bool(change[..., :2].any() or np.abs(np.sin(change[..., 4])).max() > 0.05)

    # Radians may run a little past a turn, and one wild value is a typing slip; degrees do so all the time.
    if angles.max() > 4 * np.pi and (angles > 2 * np.pi + 0.01).sum() > 0.2 * len(turned):
        hear(f"angles up to {angles.max():.0f}", [form for form in left if form.unit == "degrees"])
    if source.truth is None:
        if in_doubt() and source.image_folder is not None:
            scores = _pixel_scores(five, labels, turned if len(turned) >= 20 else usable, source)
            hear("the pixels", _survivors(left, scores, margin=0.02, share=0.72, certainty=3))
        if in_doubt():
            scores = _border_scores(five, labels, usable)
            hear("the image borders", _survivors(left, scores, margin=0.05, share=0.9, certainty=3))
    if any(form.unit == "radians" for form in left):
        left[:] = [form for form in left if form.unit == "radians"]

    if ODTK in left:
        if source.truth is None and len(turned) and in_doubt() and not ours:
            logger.warning(
                f"{source.path}: read as ODTK's {ODTK.described}, which nothing confirms; --box-form settles it"
            )
        return ODTK
    why = f"going by {' and '.join(reasons)}, its boxes are not ODTK's {ODTK.described}"
    if in_doubt():
        options = " or ".join(f"--box-form {form.option}" for form in left)
        hint = "" if source.image_folder or source.truth is not None else ", or --images so that the pixels can tell"
        raise OdtkError(f"{source.path}: {why}; pass {options}{hint}")
    logger.warning(f"{source.path}: {why}; read as {left[0].described} (--box-form {left[0].option})")
    return left[0]


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) <= count else rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def _survivors(
    forms: list[BoxForm], scores: np.ndarray, margin: float, share: float, certainty: float
) -> list[BoxForm]:
    """The forms that no other beats in `share` of the boxes that tell them apart, by `certainty` deviations."""

    def beats(rival: BoxForm, form: BoxForm) -> bool:
        lead = scores[:, FORMS.index(rival)] - scores[:, FORMS.index(form)]
        wins, losses = (lead > margin).sum(), (lead < -margin).sum()
        # Read as degrees, radians give boxes that are nearly upright, which a grid in the background can favour.
        needed = max(share, 0.9) if (rival.unit, form.unit) == ("degrees", "radians") else share
        return wins > 0 and wins >= needed * (wins + losses) and wins - losses >= certainty * np.sqrt(wins + losses)

    return [form for form in forms if not any(beats(rival, form) for rival in forms)] or list(forms)


def _polygon_scores(five: FiveNumbers, rows: np.ndarray) -> np.ndarray:
    """How closely each reading's sides touch the object's polygon. All poor fits score the same."""
    scores = []
    for row, boxes in zip(rows, five.readings(rows), strict=True):
        points = five.outline(row)
        if len(points) < 3 or not (np.abs(points) < 1e8).all():
            continue
        offsets = (points @ [1, 1j])[:, None] - boxes[:, :2] @ [1, 1j]
        if len(set(points[:, 0].tolist())) == len(set(points[:, 1].tolist())) == 2:
            gaps = np.abs(offsets[:4].mean(0))  # an upright rectangle may be a stand-in that says nothing of the angle
        else:
            local = offsets * np.exp(-1j * boxes[:, 4])
            reach = np.stack([local.real.max(0), local.imag.max(0), -local.real.min(0), -local.imag.min(0)], 1)
            gaps = np.abs(reach - np.tile(boxes[:, 2:4], 2) / 2).max(1)
        scores.append(-np.minimum(gaps / np.hypot(*boxes[0, 2:4]), 0.1))
    return np.reshape(scores, (-1, len(FORMS)))


def _border_scores(five: FiveNumbers, labels: LabelSet, rows: np.ndarray) -> np.ndarray:
    """How little of each reading's inner circle, which no angle moves, lies outside the image."""
    rows = _spread(rows, 20_000)
    sizes = np.array([(labels.images[i].width, labels.images[i].height) for i in five.image_index[rows].tolist()])
    boxes = five.readings(rows)
    radius = boxes[..., 2:4].min(2, keepdims=True) / 2
    outside = np.maximum(radius - boxes[..., :2], boxes[..., :2] + radius - sizes[:, None]) / radius
    return -outside.clip(0).sum(2)[sizes.all(1)]


def _pixel_scores(five: FiveNumbers, labels: LabelSet, rows: np.ndarray, source: Source) -> np.ndarray:
    """How much edge each reading holds, and how well that edge runs along its sides."""
    images = _spread(np.unique(five.image_index[rows]), _MAX_IMAGES)
    np.random.default_rng(0).shuffle(images)  # so that stopping early leaves a fair sample
    rows = rows[np.isin(five.image_index[rows], images)]
    scores: list[np.ndarray] = []
    decoded = 0
    for image, paths in zip(images, source.find([labels.images[i].file_name for i in images]), strict=True):
        if decoded > _MAX_PIXELS or len(scores) >= _SAMPLE:
            break
        try:
            pixels = read_image(paths[0]) if len(paths) == 1 else None
        except OdtkError:  # reported by whatever needs this image
            pixels = None
        if pixels is not None:
            area = pixels.shape[0] * pixels.shape[1]
            decoded += area
            quota = max(8, _SAMPLE // len(images), _SAMPLE * area // _MAX_PIXELS)
            mine = _spread(rows[five.image_index[rows] == image], quota)
            scores += [_patch_scores(pixels, boxes) for boxes in five.readings(mine)]
    return np.reshape(scores, (-1, len(FORMS)))


def _patch_scores(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    w, h = boxes[0, 2:4]
    scores = np.zeros(len(FORMS))
    axis = np.linspace(-1, 1, _PATCH)
    disc = (4 - 4 * np.hypot(axis, axis[:, None])).clip(0, 1)
    for anchor in ("corner", "centre"):
        forms = np.array([form.anchor == anchor for form in FORMS])
        gradients = _gradients(pixels, boxes[forms][0, :2], side=1.2 * max(w, h))
        strength = np.abs(gradients) + 1e-9
        weights = disc * strength**2
        long_side = np.exp(-1j * (boxes[forms, 4] + np.pi / 2 * (h > w)))
        # Four times the angle rewards edges along either side, so squares and barcodes count too.
        along, square = ((weights * (gradients / strength) ** n).sum() / weights.sum() * long_side**n for n in (2, 4))
        scores[forms] = square.real - 0.5 * (1 - min(w, h) / max(w, h)) * along.real + np.log((disc * strength).sum())
    return scores


def _gradients(pixels: np.ndarray, centre: np.ndarray, side: float) -> np.ndarray:
    """The blurred square around a point, at a fixed size, as gx + i gy. Outside the image, the border is mirrored."""
    import cv2

    count = int(np.clip(side, 4, 4 * _PATCH))
    steps = ((np.arange(count) + 0.5) / count - 0.5) * side
    rows, columns = _mirrored(centre[1] + steps, pixels.shape[0]), _mirrored(centre[0] + steps, pixels.shape[1])
    patch = np.nan_to_num(pixels[rows[:, None], columns].mean(2, dtype=np.float32), posinf=0, neginf=0)
    patch = cv2.resize(patch, (_PATCH, _PATCH), interpolation=cv2.INTER_AREA if count > _PATCH else cv2.INTER_LINEAR)
    down, right = np.gradient(cv2.GaussianBlur(patch, (0, 0), max(1.2, 0.7 * _PATCH / count)).astype(np.float64))
    return right + 1j * down


def _mirrored(places: np.ndarray, size: int) -> np.ndarray:
    index = np.floor(places).astype(int) % (2 * size)
    return np.minimum(index, 2 * size - 1 - index)
