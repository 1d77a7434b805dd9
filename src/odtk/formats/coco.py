"""COCO JSON, as labels and as results: plain boxes, five-number boxes, polygons and run-length masks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odtk import geometry
from odtk.detections import Category, ImageInfo, LabelSet
from odtk.errors import OdtkError
from odtk.formats import outlines
from odtk.formats.box_forms import DETECTRON2, ODTK
from odtk.formats.checks import where
from odtk.formats.evidence import FiveNumbers, settle
from odtk.formats.source import Source
from odtk.formats.text import decode_json, read_bytes

Flag = bool | int | None


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    filename: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int | None = None


class _Attributes(msgspec.Struct, gc=False):
    """What CVAT adds to an annotation. Its rotation is in degrees, clockwise about the centre."""

    rotation: float | None = None
    difficult: Flag = None


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, ...] | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # parsed only where it is needed
    score: float | None = None
    iscrowd: Flag = None
    ignore: Flag = None
    difficult: Flag = None
    bbox_mode: int | str | None = None
    attributes: _Attributes | list[Any] | None = None
    quad: tuple[float, float, float, float, float, float, float, float] | None = None


class _Mark(msgspec.Struct):
    """Stands in the files that we write, which may say more than COCO can."""

    heading: bool = False


class _File(msgspec.Struct):
    images: list[_Image] | None = None
    categories: list[_Category] | None = None
    annotations: list[Annotation] | None = None
    odtk: _Mark | None = None


class _Mask(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


def read(source: Source, path: Path) -> LabelSet:
    """Read labels, or results, whose missing tables are taken from `source.truth`."""
    data, truth = read_bytes(path), source.truth
    bare = data[:256].lstrip().startswith(b"[")
    file = _File(annotations=decode_json(data, list[Annotation], path)) if bare else decode_json(data, _File, path)
    if file.images is None and truth is None:
        raise OdtkError(f"{path}: there is no `images` list; a list of detections goes with its label file")
    entries = file.annotations or []
    count = len(entries)
    category_ids = _column(entries, "category_id")
    images = truth.images if truth is not None and not file.images else _images(file.images or [], path)
    if file.categories:
        categories: Sequence[Category] = [
            Category(each.id, str(each.id if each.name in (None, "") else each.name)) for each in file.categories
        ]
    else:
        seen = [Category(each, str(each)) for each in sorted(set(category_ids))]
        categories = seen if truth is None else truth.categories
    labels = LabelSet(
        images,
        categories,
        image_index=np.empty(count, np.int64),
        labels=np.empty(count, np.int64),
        boxes=np.zeros((count, 5)),
        crowd=_flags(entries, "iscrowd"),
        ignore=_flags(entries, "ignore") | _flags(entries, "difficult"),
        heading=bool(file.odtk and file.odtk.heading),
        source=path,
        origins=np.stack([np.zeros(count, np.int32), np.arange(count, dtype=np.int32)], 1),
        places=[f"{path}: {'' if bare else 'annotations'}[{{}}]"],
    )
    labels.image_index[:] = _indices(labels, _column(entries, "image_id"), images, "image")
    labels.labels[:] = _indices(labels, category_ids, categories, "category")
    if truth is not None or (entries and all(each.score is not None for each in entries)):
        labels = replace(labels, scores=np.array(_column(entries, "score"), np.float64))
    return _with_boxes(labels, entries, source, ours=file.odtk is not None)


def _column(entries: list[Annotation], name: str) -> list[Any]:
    return list(map(attrgetter(name), entries))


def _flags(entries: list[Annotation], name: str) -> np.ndarray:
    return np.fromiter(map(attrgetter(name), entries), bool, len(entries))


def _images(entries: list[_Image], path: Path) -> list[ImageInfo]:
    images = []
    for number, each in enumerate(entries):
        width, height = each.width or 0, each.height or 0
        if not (name := each.file_name or each.filename or each.coco_url):
            raise OdtkError(f"{path}: images[{number}] has no file_name")
        if not (0 <= width < 2**31 and 0 <= height < 2**31):
            raise OdtkError(f"{path}: images[{number}] has an impossible size, {width:g} x {height:g}")
        images.append(ImageInfo(each.id, name, round(width), round(height)))
    return images


def _indices(labels: LabelSet, ids: list[Any], table: Sequence[ImageInfo | Category], kind: str) -> np.ndarray:
    """Where each id stands in its table. An id written once as 7 and once as "7" is the same id."""
    index: dict[int | str, int] = {}
    for number, entry in enumerate(table):
        if (first := index.setdefault(entry.id, number)) != number:
            raise OdtkError(f"{labels.source}: {kind} entries {first} and {number} have the same id, {entry.id!r}")
    try:
        return _indices_of(index, ids)
    except KeyError:
        loose = {str(key).strip().lstrip("0"): number for key, number in index.items()}
    for each in dict.fromkeys(ids):
        if (found := index.get(each, loose.get(str(each).strip().lstrip("0")))) is None:
            raise OdtkError(f"{where(labels, ids.index(each))}: unknown {kind}_id {each!r}")
        index[each] = found
    return _indices_of(index, ids)


def _indices_of(index: Mapping[Any, int], ids: list[Any]) -> np.ndarray:
    return np.fromiter(map(index.__getitem__, ids), np.int64, len(ids))


def _with_boxes(labels: LabelSet, entries: list[Annotation], source: Source, ours: bool) -> LabelSet:
    bboxes = [each.bbox or () for each in entries]
    lengths = np.fromiter(map(len, bboxes), np.int64, len(bboxes))
    if len(odd := np.flatnonzero(~np.isin(lengths, (0, 4, 5, 8)))):
        raise OdtkError(f"{where(labels, odd[0])}: bbox has {lengths[odd[0]]} numbers; expected 4, 5 or 8")
    flat, starts = np.fromiter(chain.from_iterable(bboxes), np.float64, lengths.sum()), lengths.cumsum() - lengths
    boxes = labels.boxes
    for length in (4, 5):
        rows = np.flatnonzero(lengths == length)
        for column in range(length):
            boxes[rows, column] = flat[starts[rows] + column]
    four, five = lengths == 4, np.flatnonzero(lengths == 5)
    modes = set(map(attrgetter("bbox_mode"), entries))
    if modes & {0, "XYXY_ABS"}:  # Detectron2's two-corner boxes
        two_corners = four & [each.bbox_mode in (0, "XYXY_ABS") for each in entries]
        boxes[two_corners, 2:4] -= boxes[two_corners, :2]
    boxes[four] = ODTK.to_boxes(boxes[four])
    for row, extra in enumerate(map(attrgetter("attributes"), entries)):
        if extra is not None and isinstance(extra, _Attributes):
            labels.ignore[row] |= bool(extra.difficult)
            if extra.rotation and four[row]:
                boxes[row, 4], four[row] = np.radians(extra.rotation), False
    if len(five):
        numbers = FiveNumbers(boxes[five], labels.image_index[five], lambda row: _hint(labels, entries, five[row]))
        if source.box_form is None and modes & {4, "XYWHA_ABS"}:
            source = replace(source, box_form=DETECTRON2)
        boxes[five] = settle(numbers, labels, source, ours).to_boxes(numbers.numbers)

    shapes = {row: np.reshape(bboxes[row], (4, 2)) for row in np.flatnonzero(lengths == 8)}
    for row in np.flatnonzero((lengths == 0) | (four & source.rotated_bbox)):
        if len(points := _outline(labels, entries, row)):
            shapes[row] = points
        elif not lengths[row]:
            raise OdtkError(f"{where(labels, row)}: there is neither a bbox nor a segmentation")
    kept = [row for row, each in enumerate(entries) if each.quad] if ours else []
    quads = np.full((len(boxes), 4, 2), np.nan) if shapes or kept else None
    if quads is not None:
        boxes[list(shapes)], quads[list(shapes)] = outlines.fit_outlines(list(shapes.values()))
        quads[kept] = np.reshape([entries[row].quad for row in kept], (-1, 4, 2))
    return replace(labels, quads=quads, rotated=source.rotated_bbox or not len(boxes) or not four.all())


def _outline(labels: LabelSet, entries: list[Annotation], row: int) -> np.ndarray:
    """The points (K, 2) of an annotation's segmentation, with its parts joined."""
    name = f"{where(labels, row)}: segmentation"
    shape = decode_json(entries[row].segmentation, _Mask | list[float | list[float | list[float]]] | None, name)
    try:
        if isinstance(shape, _Mask):
            counts = outlines.unpack_counts(shape.counts) if isinstance(shape.counts, str) else shape.counts
            return outlines.run_outline(counts, *shape.size)
        parts: Iterable[Any] = [shape] if shape and isinstance(shape[0], float) else shape or []
        return np.concatenate([np.empty((0, 2)), *(np.array(part, np.float64).reshape(-1, 2) for part in parts)])
    except (ValueError, OverflowError) as error:
        reason = error if isinstance(shape, _Mask) else "expected pairs of x and y"
        raise OdtkError(f"{name}: {reason}") from None


def _hint(labels: LabelSet, entries: list[Annotation], row: int) -> np.ndarray:
    """An outline that serves only as evidence, so that a damaged one is no reason to stop."""
    try:
        return _outline(labels, entries, row)
    except OdtkError:
        return np.empty((0, 2))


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
    """COCO with theta. With scores, this is also NVIDIA's results format."""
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
    return msgspec.json.encode({"odtk": _Mark(bool(labels.heading)), "info": {}, **tables}) + b"\n"
