"""From matches to figures."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.detections import LabelSet
from odtk.geometry import wrap_angle
from odtk.metrics.coverage import coverage
from odtk.metrics.curves import best_threshold, class_aps
from odtk.metrics.matching import Comparison
from odtk.metrics.report import Figures, Report

Columns = dict[str, np.ndarray]  # figures by name: a value for each class, then one for all; NaN where undefined


@dataclass(frozen=True)
class AveragePrecision:
    """COCO's figures, which are 0 where there are no true objects, and the score threshold with the best F1."""

    ap: float
    ap50: float
    ap75: float
    best_threshold: float


def _with_mean(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnan(values)]
    return np.append(values, known.mean() if len(known) else np.nan)


def _with_sum(values: np.ndarray) -> np.ndarray:
    return np.append(values, values.sum())


def average_precision(truth: LabelSet, found: LabelSet) -> AveragePrecision:
    """The part of `score` that validation needs."""
    comparison = Comparison(truth, found)
    aps = class_aps(comparison)
    ap, ap50, ap75 = np.nan_to_num([_with_mean(aps[name])[-1] for name in ("ap", "ap50", "ap75")]).tolist()
    return AveragePrecision(ap, ap50, ap75, best_threshold(comparison))


def _miscounts(found: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys that occur in either array, and by how much the number of times differs."""
    tagged = np.sort(np.concatenate([found * 2 + 1, true * 2]))
    keys = tagged >> 1
    last = np.flatnonzero(np.diff(keys, append=-1) != 0)
    return keys[last], np.abs(np.diff(np.cumsum((tagged & 1) * 2 - 1)[last], prepend=0))


def _counts(comparison: Comparison, kept: np.ndarray, right: np.ndarray) -> Columns:
    truth, found, classes = comparison.truth, comparison.found, len(comparison.objects)
    objects, images = _with_sum(comparison.objects), len(truth.images)
    count, hits = (_with_sum(np.bincount(found.labels[rows], minlength=classes)) for rows in (kept, right))
    groups, errors = _miscounts(comparison.groups[0][kept], comparison.groups[1][comparison.counted])
    surplus = np.bincount(found.image_index[kept], minlength=images)
    surplus -= np.bincount(truth.image_index[comparison.counted], minlength=images)
    return {
        "objects": objects,
        "detections": _with_sum(comparison.detections),
        "precision": hits / count,
        "recall": hits / objects,
        "f1": 2 * hits / (count + objects),
        "count": count,
        "count_error": np.append(np.bincount(groups % classes, errors, classes), np.abs(surplus).sum()) / images,
    }


def _pixels(comparison: Comparison, kept: np.ndarray) -> Columns:
    classes, counted = len(comparison.objects), comparison.counted
    best_iou, right, true = (
        np.bincount(comparison.truth.labels, values * counted, classes)
        for values in (*coverage(comparison, kept), comparison.areas[1])
    )
    found = np.bincount(comparison.found.labels, comparison.areas[0] * kept, classes)
    return {
        "mean_iou": _with_sum(best_iou) / _with_sum(comparison.objects),
        "pixel_precision": _with_mean(np.where(true > 0, np.nan_to_num(right / found), np.nan)),
        "pixel_recall": _with_mean(right / true),
        "pixel_f1": _with_mean(np.where(true > 0, 2 * right / (found + true), np.nan)),
    }


def _headings(comparison: Comparison, rows: np.ndarray) -> Columns:
    """`rows` are the detections to score, ordered by class."""
    truth, found = comparison.truth, comparison.found
    turns = np.degrees(np.abs(wrap_angle(found.boxes[rows, 4] - truth.boxes[comparison.partners[rows], 4])))
    ends = np.bincount(found.labels[rows], minlength=len(found.categories)).cumsum()
    runs = [*np.split(turns, ends)[:-1], turns]
    return {
        "heading_error": np.array([np.median(run) if len(run) else np.nan for run in runs]),
        "heading_flips": np.array([np.mean(run > 90) if len(run) else np.nan for run in runs]),
    }


def score(truth: LabelSet, found: LabelSet, *, heading: bool = False) -> Report:
    """Every figure. Headings are scored when asked for, or when the detections carry them."""
    comparison, heading = Comparison(truth, found), heading or found.heading
    threshold = best_threshold(comparison)
    kept = (comparison.scores >= threshold) & (comparison.excused & 1 == 0)
    right = kept & (comparison.right & 1 == 1)
    columns = {name: _with_mean(values) for name, values in class_aps(comparison).items()}
    with np.errstate(invalid="ignore"):
        columns |= _counts(comparison, np.flatnonzero(kept), np.flatnonzero(right)) | _pixels(comparison, kept)
    if heading:
        columns |= _headings(comparison, comparison.by_class[right[comparison.by_class]])

    rows: list[dict[str, Any]] = [
        {name: None if math.isnan(value) else value for name, value in zip(columns, row, strict=True)}
        for row in zip(*(values.tolist() for values in columns.values()), strict=True)
    ]
    classes: dict[str, Figures] = {}
    for category, row in zip(comparison.found.categories, rows[:-1], strict=True):
        classes[f"{category.name} (id {category.id})" if category.name in classes else category.name] = Figures(**row)
    return Report(images=len(truth.images), best_threshold=threshold, heading=heading, classes=classes, **rows[-1])


def evaluate(
    annotations: PathLike | LabelSet,
    detections: PathLike | LabelSet,
    *,
    images: PathLike | None = None,
    box_form: str | None = None,
    rotated_bbox: bool = False,
    heading: bool = False,
) -> Report:
    """Score detections against labels. `images`, `box_form` and `rotated_bbox` say how to read a label file."""
    from odtk.formats import read_detections, read_labels

    if not isinstance(annotations, LabelSet):
        annotations = read_labels(annotations, images, box_form=box_form, rotated_bbox=rotated_bbox, split="val")
    if not isinstance(detections, LabelSet):
        detections = read_detections(detections, annotations, images)
    return score(annotations, detections, heading=heading)
