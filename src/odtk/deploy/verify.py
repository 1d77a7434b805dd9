"""Comparing an export's answers with those of the model that it was made from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from odtk.detections import Detections
from odtk.errors import option
from odtk.geometry import box_iou
from odtk.inference.batching import NetworkInput
from odtk.inference.runtimes.base import CapacityReached, Runtime
from odtk.inference.runtimes.export_format import ExportedRuntime

_MATCH_IOU = 0.5


@dataclass(frozen=True)
class Agreement:
    """Counts the confident boxes of both sides: one whose score is near the threshold may come and go with rounding."""

    images: int
    ious: np.ndarray  # for each confident box, with the nearest of its class and heading on the other side
    score_gaps: np.ndarray  # to that box

    @property
    def matched(self) -> float:
        """The fraction of the boxes that the other side has too."""
        return float(np.mean(self.ious >= _MATCH_IOU)) if len(self.ious) else 1.0

    def __str__(self) -> str:
        if not self.images:
            return f"every image overflows the export's capacity, so none was compared; raise {option('max_objects')}"
        if not len(self.ious):
            return f"neither is confident of any object; give {option('images')} to compare on your own"
        matches = self.ious >= _MATCH_IOU
        text = f"{matches.sum()} of the {len(matches)} confident boxes of both sides match"
        if not matches.any():
            return text
        iou, gap = self.ious[matches].mean(), self.score_gaps[matches].max()
        return f"{text}, with a mean IoU of {iou:.4f} and scores within {gap:.4f}"


def compare(reference: Runtime, export: ExportedRuntime, samples: Iterable[NetworkInput]) -> Agreement:
    threshold = export.min_score_threshold
    high_score = min(2 * threshold, (1 + threshold) / 2)
    images, ious, gaps = 0, [np.empty(0)], [np.empty(0)]
    for sample in samples:
        try:
            (exported,) = export(sample.pixels[None], threshold, [sample.size])
        except CapacityReached:
            continue
        width, height = export.size_to_run(sample.size)
        (expected,) = reference(sample.pixels[None, :height, :width].copy(), threshold)
        images += 1
        for first, second in ((expected, exported), (exported, expected)):
            iou, gap = _nearest(first[first.scores > high_score], second)
            ious.append(iou)
            gaps.append(gap)
    return Agreement(images, np.concatenate(ious), np.concatenate(gaps))


def _nearest(found: Detections, others: Detections) -> tuple[np.ndarray, np.ndarray]:
    """The IoU of each box with its best match among `others`, and the gap between their scores."""
    if not len(found) or not len(others):
        return np.zeros(len(found)), found.scores
    iou = box_iou(found.boxes, others.boxes) * (found.labels[:, None] == others.labels)
    if found.heading:
        iou *= np.cos(found.boxes[:, 4:] - others.boxes[:, 4]) > 0
    return iou.max(1), np.abs(found.scores - others.scores[iou.argmax(1)])
