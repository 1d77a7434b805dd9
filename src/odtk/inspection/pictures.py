"""Plots of the boxes' shapes, and a sheet of images with the boxes drawn."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from odtk._utils.atomic import replacing
from odtk.detections import LabelSet
from odtk.draw import add_caption, draw_boxes
from odtk.geometry import wrap_angle
from odtk.images import read_image, to_display, write_image
from odtk.inspection.survey import Seen

_CELL, _COLUMNS, _ROWS = 400, 4, 3
_LEAST_SIDE = 24  # pixels on the sheet for a typical box; a scene that would shrink past this is cropped


def save_plots(labels: LabelSet, path: Path) -> None:
    """Histograms of size, aspect and angle."""
    from matplotlib.figure import Figure

    boxes = labels.boxes[labels.boxes[:, 2:4].min(1) > 0]
    long, short = boxes[:, 2:4].max(1), boxes[:, 2:4].min(1)
    span = 360 if labels.heading else 180
    theta = boxes[:, 4] if labels.heading else boxes[:, 4] + np.pi / 2 * (boxes[:, 3] > boxes[:, 2])
    figure = Figure((12, 3.4), dpi=100)
    size, aspect, angle = figure.subplots(1, 3, gridspec_kw={"left": 0.06, "right": 0.98, "bottom": 0.16, "top": 0.95})
    for axes, values, name in ((size, long, "long side, pixels"), (aspect, long / short, "long side / short side")):
        powers = np.log2(values) if len(values) else np.zeros(1)
        low, high = int(np.floor(powers.min())), int(np.floor(powers.max())) + 1
        ticks = range(low, high + 1, 1 + (high - low) // 9)
        axes.stairs(*np.histogram(np.log2(values), 36, (low, high)), fill=True)
        axes.set_xticks(ticks, [f"{2.0**each:g}" for each in ticks])
        axes.set_xlabel(name)
    degrees = np.degrees(wrap_angle(theta, np.radians(span)))
    angle.stairs(*np.histogram(degrees, 36, (-span / 2, span / 2)), fill=True)
    angle.set_xticks(np.linspace(-span / 2, span / 2, 5))
    angle.set_xlabel(f"{'heading' if labels.heading else 'angle of the long side'}, degrees clockwise")
    size.set_ylabel("objects")
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore"):
        figure.savefig(scratch, pil_kwargs={"compress_level": 1})


def save_sheet(labels: LabelSet, seen: Sequence[Seen], path: Path) -> bool:
    """A dozen images that between them show the rarer classes. False if there is none to show."""
    chosen = _chosen(labels, np.array([bool(each.depth) for each in seen], bool))
    if not chosen:
        return False
    columns = min(len(chosen), _COLUMNS)
    sheet = np.full((-(-len(chosen) // columns) * _CELL, columns * _CELL, 3), 32, np.uint8)
    for number, image in enumerate(chosen):
        cell = _cell(labels, image, read_image(seen[image].path or ""))
        top, left = (_CELL * each for each in divmod(number, columns))
        sheet[top : top + cell.shape[0], left : left + cell.shape[1]] = cell
    write_image(path, sheet)
    return True


def _chosen(labels: LabelSet, readable: np.ndarray) -> list[int]:
    rows = np.flatnonzero(readable[labels.image_index])
    _, firsts, counts = np.unique(labels.labels[rows], return_index=True, return_counts=True)
    rare = labels.image_index[rows[firsts[np.argsort(counts)]]][: _COLUMNS * _ROWS // 2]
    others = np.random.default_rng(0).permutation(np.unique(labels.image_index[rows]))
    return list(dict.fromkeys(np.r_[rare, others, np.flatnonzero(readable)].tolist()))[: _COLUMNS * _ROWS]


def _cell(labels: LabelSet, image: int, pixels: np.ndarray) -> np.ndarray:
    import cv2

    rows = labels.rows_of(image)
    boxes, inner = labels.boxes[rows], _CELL - 4
    if len(rows):
        side = int(inner * max(1.5, np.median(boxes[:, 2:4].max(1)) / _LEAST_SIDE))
        spare = np.maximum(np.array(pixels.shape[1::-1]) - side, 0)
        left, top = np.clip(boxes[len(rows) // 2, :2] - side / 2, 0, spare).astype(int)
        pixels = pixels[top : top + side, left : left + side]
        boxes[:, :2] -= left, top
    scale = inner / max(pixels.shape[:2])
    size = [max(1, round(each * scale)) for each in pixels.shape[1::-1]]
    boxes[:, :4] *= scale
    flags = np.where(labels.crowd[rows], " (crowd)", np.where(labels.ignore[rows], " (ignored)", ""))
    texts = [labels.categories[label].name + flag for label, flag in zip(labels.labels[rows], flags, strict=True)]
    firsts = {text: number for number, text in reversed(list(enumerate(texts)))}
    captions = [text if len(rows) <= 8 or firsts[text] == number else "" for number, text in enumerate(texts)]
    small = cv2.resize(to_display(pixels), size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    cell = draw_boxes(small, boxes, labels.labels[rows], captions, labels.heading)
    add_caption(cell, labels.images[image].file_name[-50:], 0, len(cell), (235, 235, 235))
    return cell
