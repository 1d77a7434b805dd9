"""Comparing an export's answers with its checkpoint's."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from odtk.detections import Detections
from odtk.geometry import box_iou
from odtk.inference.runtimes.base import CapacityReached, Runtime
from odtk.inference.runtimes.export_format import ExportedRuntime, ExportInfo
from odtk.scenes import car_park

_SAME_BOX = 0.5  # IoU


@dataclass(frozen=True)
class Agreement:
    """Counts the clear boxes of both sides: one whose score is near the threshold may come and go with rounding."""

    images: int
    ious: np.ndarray  # for each clear box, with the best of its class on the other side
    score_gaps: np.ndarray  # to that box

    @property
    def matched(self) -> float:
        """The share of boxes that the other side has too."""
        return float(np.mean(self.ious >= _SAME_BOX)) if len(self.ious) else 1.0

    def __str__(self) -> str:
        if not self.images:
            return "every image overflows the export's capacity, so nothing was compared; raise --max-objects"
        if not len(self.ious):
            return "neither finds a clear object, which proves little; give --images to compare on your own"
        same = self.ious >= _SAME_BOX
        text = f"{same.sum()} of the {len(same)} clear boxes of both sides match"
        if not same.any():
            return text
        iou, gap = self.ious[same].mean(), self.score_gaps[same].max()
        return f"{text}, with a mean IoU of {iou:.4f} and scores within {gap:.4f}"


def compare(reference: Runtime, export: ExportedRuntime, frames: Iterable[np.ndarray]) -> Agreement:
    threshold = export.info.score_threshold
    clear = min(2 * threshold, (1 + threshold) / 2)
    images, ious, gaps = 0, [np.empty(0)], [np.empty(0)]
    for frame in frames:
        try:
            (theirs,) = export(frame[None], threshold)
        except CapacityReached:
            continue
        height, width = export.size_to_run(frame)
        (ours,) = reference(frame[None, :height, :width].copy(), threshold)
        images += 1
        for first, second in ((ours, theirs), (theirs, ours)):
            iou, gap = _nearest(first[first.scores > clear], second)
            ious.append(iou)
            gaps.append(gap)
    return Agreement(images, np.concatenate(ious), np.concatenate(gaps))


def _nearest(found: Detections, others: Detections) -> tuple[np.ndarray, np.ndarray]:
    if not len(found) or not len(others):
        return np.zeros(len(found)), found.scores
    iou = box_iou(found.boxes, others.boxes) * (found.labels[:, None] == others.labels)
    return iou.max(1), np.abs(found.scores - others.scores[iou.argmax(1)])


def generated_frame(info: ExportInfo) -> np.ndarray:
    """A picture that most models find something in: a car park, and bright and dark shapes of the objects' size."""
    rng, spec, (height, width) = np.random.default_rng(0), info.spec.input, info.size
    shade = rng.normal(-1.6, 0.2, info.size).astype(np.float32)  # in standard deviations
    shade[height // 2 :, width // 2 :] += 2
    for _ in range(16):
        length = rng.uniform(0.1, 0.6) * min(spec.object_size, height, width)
        shape = rng.uniform(0, (width, height)).tolist(), (length, length / 3), rng.uniform(0, 180)
        cv2.ellipse(shade, shape, float(rng.choice([2, 2, -2])), -1)
    frame = (shade + rng.normal(0, 0.1, info.size))[..., None] * spec.std + spec.mean
    if np.issubdtype(spec.dtype, np.integer):
        frame = frame.clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    if (spec.dtype, spec.bands) == ("uint8", 3):
        frame[: height // 2, : width // 2][:320, :320] = car_park(rng)[0][: height // 2, : width // 2]
    return frame.astype(spec.dtype)
