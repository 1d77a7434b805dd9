"""From matches to metrics."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.formats import read_detections, read_labels
from odtk.geometry import wrap_angle
from odtk.labels import LabelSet
from odtk.metrics.coverage import coverage
from odtk.metrics.curves import best_threshold, class_aps
from odtk.metrics.matching import IOU50_BIT, Matches
from odtk.metrics.report import Metrics, Report

_FLIP_DEGREES = 90  # a heading that is off by more than this faces backwards

type Columns = dict[str, np.ndarray]  # metrics by name: a value for each class, then one for all; NaN where undefined


@dataclass(frozen=True)
class AveragePrecision:
    """COCO's metrics, which are 0 where there are no true objects, and the score threshold with the best F1."""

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
    matches = Matches(truth, found)
    aps = class_aps(matches)
    ap, ap50, ap75 = np.nan_to_num([_with_mean(aps[name])[-1] for name in ("ap", "ap50", "ap75")]).tolist()
    return AveragePrecision(ap, ap50, ap75, best_threshold(matches))


def _count_errors(found: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys that occur in either array, and for each the absolute difference between its two counts."""
    tagged = np.sort(np.concatenate([found * 2 + 1, true * 2]))  # the lowest bit says which array a key came from
    keys = tagged >> 1
    last_of_key = np.flatnonzero(np.diff(keys, append=-1) != 0)
    running_surplus = np.cumsum((tagged & 1) * 2 - 1)
    return keys[last_of_key], np.abs(np.diff(running_surplus[last_of_key], prepend=0))


def _count_metrics(matches: Matches, kept: np.ndarray, correct: np.ndarray) -> Columns:
    """`kept` are the rows of the detections that reach the threshold, and `correct` their true positives."""
    truth, found, classes = matches.truth, matches.found, len(matches.object_counts)
    objects, images = _with_sum(matches.object_counts), len(truth.images)
    count, true_positives = (_with_sum(np.bincount(found.labels[rows], minlength=classes)) for rows in (kept, correct))
    groups, errors = _count_errors(matches.groups[0][kept], matches.groups[1][matches.counted])
    surplus = np.bincount(found.image_index[kept], minlength=images)
    surplus -= np.bincount(truth.image_index[matches.counted], minlength=images)
    return {
        "objects": objects,
        "detections": _with_sum(matches.detection_counts),
        "precision": true_positives / count,
        "recall": true_positives / objects,
        "f1": 2 * true_positives / (count + objects),
        "count": count,
        "count_error": np.append(np.bincount(groups % classes, errors, classes), np.abs(surplus).sum()) / images,
    }


def _area_metrics(matches: Matches, kept: np.ndarray) -> Columns:
    classes, (detection_areas, truth_areas) = len(matches.object_counts), matches.areas
    iou_sum, covered_area, true_area = (
        np.bincount(matches.truth.labels, values * matches.counted, classes)
        for values in (*coverage(matches, kept), truth_areas)
    )
    detected_area = np.bincount(matches.found.labels, detection_areas * kept, classes)
    return {
        "mean_iou": _with_sum(iou_sum) / _with_sum(matches.object_counts),
        "pixel_precision": _with_mean(np.where(true_area > 0, np.nan_to_num(covered_area / detected_area), np.nan)),
        "pixel_recall": _with_mean(covered_area / true_area),
        "pixel_f1": _with_mean(np.where(true_area > 0, 2 * covered_area / (detected_area + true_area), np.nan)),
    }


def _heading_metrics(matches: Matches, rows: np.ndarray) -> Columns:
    """`rows` are the detections to score, ordered by class."""
    truth, found = matches.truth, matches.found
    errors = np.degrees(np.abs(wrap_angle(found.boxes[rows, 4] - truth.boxes[matches.matched_rows[rows], 4])))
    ends = np.bincount(found.labels[rows], minlength=len(found.categories)).cumsum()
    groups = [*np.split(errors, ends)[:-1], errors]
    return {
        "heading_error": np.array([np.median(each) if len(each) else np.nan for each in groups]),
        "heading_flips": np.array([np.mean(each > _FLIP_DEGREES) if len(each) else np.nan for each in groups]),
    }


def score(truth: LabelSet, found: LabelSet, *, heading: bool = False) -> Report:
    """Every metric. Headings are scored when asked for, or when the detections carry them."""
    matches, heading = Matches(truth, found), heading or found.heading
    threshold = best_threshold(matches)
    kept = (matches.scores >= threshold) & (matches.ignored >> IOU50_BIT & 1 == 0)
    correct = kept & (matches.true_positive >> IOU50_BIT & 1 == 1)
    columns = {name: _with_mean(values) for name, values in class_aps(matches).items()}
    with np.errstate(invalid="ignore"):
        columns |= _count_metrics(matches, np.flatnonzero(kept), np.flatnonzero(correct))
        columns |= _area_metrics(matches, kept)
    if heading:
        columns |= _heading_metrics(matches, matches.ranking_by_class[correct[matches.ranking_by_class]])

    rows: list[dict[str, Any]] = [
        {name: None if math.isnan(value) else value for name, value in zip(columns, row, strict=True)}
        for row in zip(*(values.tolist() for values in columns.values()), strict=True)
    ]
    classes: dict[str, Metrics] = {}
    for category, row in zip(matches.found.categories, rows[:-1], strict=True):
        classes[f"{category.name} (id {category.id})" if category.name in classes else category.name] = Metrics(**row)
    return Report(images=len(truth.images), best_threshold=threshold, heading=heading, classes=classes, **rows[-1])


def evaluate(
    annotations: PathLike | LabelSet,
    detections: PathLike | LabelSet,
    *,
    images: PathLike | None = None,
    box_form: str | None = None,
    detections_box_form: str | None = None,
    rotated_bbox: bool = False,
    heading: bool = False,
) -> Report:
    """Score detections against labels.

    `images`, `box_form` and `rotated_bbox` say how to read a label file, as for `read_labels`. `detections_box_form`
    says what the five numbers of a result file's boxes mean.
    """
    if not isinstance(annotations, LabelSet):
        annotations = read_labels(annotations, images, box_form=box_form, rotated_bbox=rotated_bbox, split="val")
    if not isinstance(detections, LabelSet):
        detections = read_detections(detections, annotations, images, detections_box_form=detections_box_form)
    return score(annotations, detections, heading=heading)
