"""From matches to figures."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from odtk.detections import LabelSet
from odtk.files import PathLike
from odtk.geometry import wrap_angle
from odtk.metrics.curves import COCO_RECALLS, VOC07_RECALLS, best_threshold, envelope, sampled_ap
from odtk.metrics.matching import EXCUSED, RIGHT, Comparison, best_of_each
from odtk.metrics.report import Figures, Report

_AVERAGED = ("ap", "ap50", "ap75", "voc07", "voc12", "pixel_precision", "pixel_recall", "pixel_f1")


@dataclass(frozen=True)
class AveragePrecision:
    """COCO's figures, which are 0 where there are no true objects, and the score threshold with the best F1."""

    ap: float
    ap50: float
    ap75: float
    best_threshold: float


def _by_class(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    """Each class's rows, in order."""
    order = np.argsort(labels.astype(np.min_scalar_type(classes)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=classes)))[:classes]


def _coco_ap(outcomes: np.ndarray, objects: int) -> tuple[float, float, float]:
    steps = [sampled_ap(envelope(run), objects, COCO_RECALLS) for run in outcomes]
    return sum(steps) / len(steps), steps[0], steps[5]


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _ratio(sum(known), len(known))


def average_precision(truth: LabelSet, found: LabelSet) -> AveragePrecision:
    """The part of `score` that validation needs."""
    comparison = Comparison(truth, found)
    outcomes, _ = comparison.coco_outcomes()
    classes = zip(_by_class(comparison.found.labels, len(comparison.objects)), comparison.objects, strict=True)
    each = [_coco_ap(outcomes.take(rows, 1), objects) for rows, objects in classes if objects]
    ap, ap50, ap75 = np.mean(each or [(0, 0, 0)], 0).tolist()
    return AveragePrecision(ap, ap50, ap75, best_threshold(outcomes[0], comparison.scores, comparison.objects.sum()))


class _Scorer:
    """Works out everything that belongs to one object or one detection, then sums it up for any class."""

    def __init__(self, comparison: Comparison, heading: bool) -> None:
        self.comparison, truth, found = comparison, comparison.truth, comparison.found
        self.coco, partners = comparison.coco_outcomes()
        self.voc = comparison.voc_outcomes()
        self.threshold = best_threshold(self.coco[0], comparison.scores, comparison.objects.sum())
        self.kept = (comparison.scores >= self.threshold) & (self.coco[0] != EXCUSED)
        self.right = self.kept & (self.coco[0] == RIGHT)

        first, second, iou = comparison.pairs
        self.best_iou = np.zeros(len(truth))
        np.maximum.at(self.best_iou, second, iou)

        # Each detection claims the object it overlaps most, and each object keeps its best claim.
        claims = np.flatnonzero(self.kept[first] & comparison.counted[second])
        claims = claims[best_of_each(first[claims], iou[claims], second[claims], len(found))]
        claims = claims[best_of_each(second[claims], iou[claims], first[claims], len(truth))]
        self.right_area = np.bincount(second[claims], comparison.shared[claims], len(truth))

        self.turn = np.full(len(found), np.nan)
        if heading:
            turn = found.boxes[self.right, 4] - truth.boxes[partners[self.right], 4]
            self.turn[self.right] = np.degrees(np.abs(wrap_angle(turn)))

    def _averaged(self, true_rows: np.ndarray, rows: np.ndarray) -> dict[str, float | None]:
        """One class's figures of the kind whose overall value is the mean over classes."""
        objects = len(true_rows)
        if not objects:
            return dict.fromkeys(_AVERAGED)
        voc = envelope(self.voc[rows])
        right = float(self.right_area[true_rows].sum())
        true_area = float(self.comparison.true_area[true_rows].sum())
        found_area = float(self.comparison.found_area[rows[self.kept[rows]]].sum())
        values = (
            *_coco_ap(self.coco.take(rows, 1), objects),
            sampled_ap(voc, objects, VOC07_RECALLS),
            _ratio(voc.sum(), objects),
            _ratio(right, found_area) or 0.0,
            _ratio(right, true_area),
            _ratio(2 * right, found_area + true_area),
        )
        return dict(zip(_AVERAGED, values, strict=True))

    def _figures(self, true_rows: np.ndarray, rows: np.ndarray, averaged: dict[str, float | None]) -> Figures:
        truth, found = self.comparison.truth, self.comparison.found
        kept, right, images = rows[self.kept[rows]], rows[self.right[rows]], len(truth.images)
        surplus = np.bincount(found.image_index[kept], minlength=images)
        surplus -= np.bincount(truth.image_index[true_rows], minlength=images)
        turns = self.turn[right]
        turns = turns[~np.isnan(turns)]
        return Figures(
            objects=len(true_rows),
            detections=len(rows),
            mean_iou=_ratio(self.best_iou[true_rows].sum(), len(true_rows)),
            precision=_ratio(len(right), len(kept)),
            recall=_ratio(len(right), len(true_rows)),
            f1=_ratio(2 * len(right), len(kept) + len(true_rows)),
            count=len(kept),
            count_error=_ratio(np.abs(surplus).sum(), images),
            heading_error=float(np.median(turns)) if len(turns) else None,
            heading_flips=_ratio((turns > 90).sum(), len(turns)),
            **averaged,
        )

    def by_class(self) -> dict[str, Figures]:
        truth, found, counted = self.comparison.truth, self.comparison.found, self.comparison.counted
        groups = (_by_class(each.labels, len(found.categories)) for each in (truth, found))
        classes: dict[str, Figures] = {}
        for category, true_rows, rows in zip(found.categories, *groups, strict=True):
            true_rows = true_rows[counted[true_rows]]
            name = f"{category.name} (id {category.id})" if category.name in classes else category.name
            classes[name] = self._figures(true_rows, rows, self._averaged(true_rows, rows))
        return classes

    def overall(self, classes: dict[str, Figures]) -> Figures:
        means = {name: _mean(getattr(each, name) for each in classes.values()) for name in _AVERAGED}
        return self._figures(np.flatnonzero(self.comparison.counted), np.arange(len(self.kept)), means)


def score(truth: LabelSet, found: LabelSet, *, heading: bool = False) -> Report:
    """Every figure. Headings are scored when asked for, or when the detections carry them."""
    heading = heading or found.heading
    scorer = _Scorer(Comparison(truth, found), heading)
    classes = scorer.by_class()
    overall = vars(scorer.overall(classes))
    return Report(
        images=len(truth.images), best_threshold=scorer.threshold, heading=heading, classes=classes, **overall
    )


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
        annotations = read_labels(annotations, images, box_form=box_form, rotated_bbox=rotated_bbox)
    if not isinstance(detections, LabelSet):
        detections = read_detections(detections, annotations)
    return score(annotations, detections, heading=heading)
