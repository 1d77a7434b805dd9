"""Writing COCO JSON with theta, which with scores is also NVIDIA's results format."""

import msgspec
import numpy as np

from odtk import geometry
from odtk.formats import outlines
from odtk.labels import LabelSet


class _Written(msgspec.Struct, omit_defaults=True, gc=False):
    id: int
    image_id: int | str
    category_id: int
    bbox: list[float]
    area: float
    iscrowd: int
    segmentation: tuple[list[float]]
    ignore: int = 0
    score: float | None = None
    quad: list[float] | None = None


def encode(labels: LabelSet) -> bytes:
    """`odtk` marks the file as ours; `quad` keeps labelled corners that are not the box's own."""
    count = len(labels)
    bboxes = np.c_[(labels.boxes[:, :2] - labels.boxes[:, 2:4] / 2).round(4), labels.boxes[:, 2:4].round(4)]
    if labels.rotated:
        bboxes = np.c_[bboxes, labels.boxes[:, 4].round(8)]
    corners = geometry.to_corners(labels.boxes).reshape(-1, 8)
    quads: list[list[float] | None] = [None] * count
    if labels.quads is not None:
        labelled = outlines.corners_of(labels.boxes, labels.quads).reshape(-1, 8)
        for row in np.flatnonzero(np.abs(labelled - corners).max(1) > 0.002):
            quads[row] = labelled[row].round(4).tolist()
    entries = map(
        _Written,
        range(1, count + 1),
        [labels.images[each].id for each in labels.image_index.tolist()],
        [labels.categories[each].id for each in labels.labels.tolist()],
        bboxes.tolist(),
        (labels.boxes[:, 2] * labels.boxes[:, 3]).round(2).tolist(),
        labels.crowd.astype(int).tolist(),
        zip(corners.round(3).tolist()),
        labels.ignore.astype(int).tolist(),
        [None] * count if labels.scores is None else labels.scores.astype(np.float64).round(8).tolist(),
        quads,
    )
    images = [each if each.width else {"id": each.id, "file_name": each.file_name} for each in labels.images]
    tables = {"images": images, "categories": list(labels.categories), "annotations": list(entries)}
    return msgspec.json.encode({"odtk": {"heading": bool(labels.heading)}, "info": {}, **tables}) + b"\n"
