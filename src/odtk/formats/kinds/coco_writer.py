"""Writing COCO JSON with theta, which with scores is also NVIDIA's results format."""

import logging
from itertools import count
from typing import Any

import msgspec
import numpy as np

from odtk import geometry
from odtk.formats import outlines, output
from odtk.formats.format import Destination
from odtk.formats.text import MAX_JSON_BYTES, decode_json, read_text
from odtk.labels import FileVersion, LabelSet

logger = logging.getLogger(__name__)

_CHECKSUM_WEIGHTS = np.sqrt([2, 3, 5, 7, 11])
# Fields of the file that was read which would contradict the box and the flags that are written.
_SUPERSEDED = ("bbox_mode", "difficult", "ignore", "score", "quad", "poly", "rbox", "file_name")


class _Annotation(msgspec.Struct, omit_defaults=True, gc=False):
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


def checksums(boxes: np.ndarray) -> np.ndarray:
    """A number for each box, which changes if the box does."""
    return np.einsum("ij,j->i", boxes, _CHECKSUM_WEIGHTS)


def write(labels: LabelSet, to: Destination) -> None:
    """`odtk` marks the file as ours; `quad` keeps labelled corners that are not the box's own."""
    images = [each if each.width else {"id": each.id, "file_name": each.file_name} for each in labels.images]
    file: dict[str, Any] = {"odtk": {"heading": bool(labels.heading)}, "info": {}, "images": images}
    file |= {"categories": list(labels.categories), "annotations": _annotations(labels)}
    if labels.coco_file is not None and FileVersion.of(labels.coco_file.path) == labels.coco_file:
        file = _with_original_fields(file, labels, labels.coco_file)
    elif labels.coco_file is not None:
        logger.warning(f"{labels.source}: has changed since it was read, so {to.path} lacks its ids and outlines")
    output.write_file(to.path, msgspec.json.encode(file) + b"\n")


def _annotations(labels: LabelSet) -> list[_Annotation]:
    bboxes = np.c_[(labels.boxes[:, :2] - labels.boxes[:, 2:4] / 2).round(4), labels.boxes[:, 2:4].round(4)]
    if labels.rotated:
        bboxes = np.c_[bboxes, labels.boxes[:, 4].round(8)]
    corners = geometry.to_corners(labels.boxes).reshape(-1, 8)
    quads: list[list[float] | None] = [None] * len(labels)
    if labels.quads is not None:
        labelled = outlines.corners_of(labels.boxes, labels.quads).reshape(-1, 8)
        for row in np.flatnonzero(np.abs(labelled - corners).max(1) > 0.002):
            quads[row] = labelled[row].round(4).tolist()
    entries = map(
        _Annotation,
        count(1),
        [labels.images[each].id for each in labels.image_index.tolist()],
        [labels.categories[each].id for each in labels.labels.tolist()],
        bboxes.tolist(),
        (labels.boxes[:, 2] * labels.boxes[:, 3]).round(2).tolist(),
        labels.crowd.astype(int).tolist(),
        zip(corners.round(3).tolist()),
        labels.ignore.astype(int).tolist(),
        [None] * len(labels) if labels.scores is None else labels.scores.astype(np.float64).round(8).tolist(),
        quads,
    )
    return list(entries)


def _with_original_fields(file: dict[str, Any], labels: LabelSet, version: FileVersion) -> dict[str, Any]:
    """Add all that the COCO file which the labels came from said besides: ids, outlines, attributes, licences."""
    assert labels.origins is not None and labels.box_checksums is not None
    path = version.path
    original = decode_json(read_text(path, MAX_JSON_BYTES).encode(), dict[str, msgspec.Raw], path)
    file = file | {key: value for key, value in original.items() if key == "info" or key not in file}
    for table in ("images", "categories"):
        entries = decode_json(original.get(table, b"null"), list[dict[str, Any]] | None, path) or ()
        extras = {str(each.get("id")): each for each in entries}
        file[table] = [extras.get(str(each["id"]), {}) | each for each in msgspec.to_builtins(file[table])]

    raw = decode_json(original.get("annotations", b"null"), list[msgspec.Raw] | None, path) or []
    decoder = msgspec.json.Decoder(dict[str, msgspec.Raw])
    unmoved = np.isclose(checksums(labels.boxes), labels.box_checksums, rtol=0, atol=1e-6).tolist()
    rows = zip(file["annotations"], labels.origins[:, 1].tolist(), unmoved, strict=True)
    merged = [_merged(new, decoder.decode(raw[row]), same_box) for new, row, same_box in rows]
    _fill_in_ids(merged)
    return file | {"annotations": merged}


def _merged(new: _Annotation, entry: dict[str, Any], same_box: bool) -> dict[str, Any]:
    for key in _SUPERSEDED:
        entry.pop(key, None)
    entry.update(image_id=new.image_id, category_id=new.category_id, bbox=new.bbox, iscrowd=new.iscrowd)
    if not same_box or len(entry.get("segmentation", b"")) <= len(b"[[]]"):
        entry.update(segmentation=new.segmentation, area=new.area)
    entry.setdefault("area", new.area)
    if new.ignore:
        entry["ignore"] = new.ignore
    if new.score is not None:
        entry["score"] = new.score
    if new.quad is not None:
        entry["quad"] = new.quad
    return entry


def _fill_in_ids(entries: list[dict[str, Any]]) -> None:
    """Give an unused id to each annotation that has none, or that repeats one."""
    ids = [bytes(each.get("id", b"null")) for each in entries]
    taken, seen = set(ids), {b"null"}
    unused = (number for number in count(1) if b"%d" % number not in taken)
    for entry, own in zip(entries, ids, strict=True):
        if own in seen:
            entry["id"] = next(unused)
        seen.add(own)
