"""Reading COCO JSON, as labels and as results: plain boxes, five-number boxes, polygons and run-length masks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odtk.errors import OdtkError
from odtk.formats import outlines
from odtk.formats.box_forms import DETECTRON2, ODTK
from odtk.formats.checks import place_of, where
from odtk.formats.evidence import FiveNumbers, settle
from odtk.formats.source import Source
from odtk.formats.text import decode_json, read_bytes
from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category

Flag = bool | int | None

_CHUNK = 4096  # annotations held as objects at a time, which bounds memory and suits the processor's cache
_MODES = {0: 1, "XYXY_ABS": 1, 4: 2, "XYWHA_ABS": 2}  # Detectron2's `bbox_mode`
_TWO_CORNERS, _DETECTRON2 = 1, 2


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


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, ...] | None = None
    score: float | None = None
    iscrowd: Flag = None
    ignore: Flag = None
    difficult: Flag = None
    bbox_mode: int | str | None = None
    attributes: _Attributes | list[Any] | None = None
    quad: tuple[float, ...] | None = None


class _Mark(msgspec.Struct):
    """Stands in the files that we write, which may say more than COCO can."""

    heading: bool = False


class _File(msgspec.Struct):
    images: list[_Image] | None = None
    categories: list[_Category] | None = None
    annotations: list[msgspec.Raw] | None = None
    odtk: _Mark | None = None


class _Mask(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


class _Outlined(msgspec.Struct):
    segmentation: _Mask | list[float | list[float | list[float]]] | None = None


def read(source: Source, path: Path) -> LabelSet:
    """Read labels, or results, whose missing tables are taken from `source.truth`."""
    file, truth = decode_json(read_bytes(path), _File | list[msgspec.Raw], path), source.truth
    place = f"{path}: annotations[{{}}]"
    if isinstance(file, list):
        file, place = _File(annotations=file), f"{path}: [{{}}]"
    if file.images is None and truth is None:
        raise OdtkError(f"{path}: there is no `images` list; a list of detections goes with its label file")
    images = truth.images if truth is not None and not file.images else _images(file.images or [], path)
    entries = file.annotations or []
    image_ids: dict[int | str, int] = {}
    category_ids: dict[int, int] = {}
    chunks = [_columns(chunk, image_ids, category_ids) for chunk in _chunks(entries, place)]
    columns = {key: np.concatenate([each.pop(key) for each in chunks]) for key in list(chunks[0])}
    categories: Sequence[Category] = [
        Category(each.id, str(each.id if each.name in (None, "") else each.name).strip())
        for each in file.categories or ()
    ]
    if not categories:
        categories = [Category(each, str(each)) for each in sorted(category_ids)] if truth is None else truth.categories
    scored = truth is not None or (entries and not np.isnan(columns["score"]).any())
    labels = LabelSet(
        images,
        categories,
        image_index=_indices(list(image_ids), columns["image"], images, "image", place),
        labels=_indices(list(category_ids), columns["category"], categories, "category", place),
        boxes=columns["bbox"],
        crowd=columns["crowd"],
        ignore=columns["ignore"],
        scores=columns["score"] if scored else None,
        heading=bool(file.odtk and file.odtk.heading),
        source=path,
        origins=np.stack([np.zeros(len(entries), np.int32), np.arange(len(entries), dtype=np.int32)], 1),
        places=[place],
        lists_categories=bool(file.categories),
    )
    return _with_boxes(labels, columns, entries, source, ours=file.odtk is not None)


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


def _chunks(entries: list[msgspec.Raw], place: str) -> Iterator[list[_Annotation]]:
    for start in range(0, len(entries) or 1, _CHUNK):
        chunk = entries[start : start + _CHUNK]
        try:
            yield decode_json(b"[%b]" % b",".join(chunk), list[_Annotation], place)
        except OdtkError:  # once more one by one, to name the entry
            yield [decode_json(each, _Annotation, place_of(place, row)) for row, each in enumerate(chunk, start)]


def _columns(chunk: list[_Annotation], images: dict[Any, int], categories: dict[Any, int]) -> dict[str, np.ndarray]:
    """One array a field. Ids become their places in `images` and `categories`, which grow as new ones are met."""

    def column(name: str, kind: type) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), chunk), kind, len(chunk))

    bboxes = [each.bbox or () for each in chunk]
    lengths = np.fromiter(map(len, bboxes), np.int32, len(chunk))
    if (lengths != 5).any():
        bboxes = [(*each, 0, 0, 0, 0, 0)[:5] for each in bboxes]
    columns = {
        "image": np.array([images.setdefault(each.image_id, len(images)) for each in chunk], np.int32),
        "category": np.array([categories.setdefault(each.category_id, len(categories)) for each in chunk], np.int32),
        "bbox": np.fromiter(chain.from_iterable(bboxes), np.float64, 5 * len(chunk)).reshape(-1, 5),
        "length": lengths,
        "score": np.array([np.nan if each.score is None else each.score for each in chunk], np.float64),
        "crowd": column("iscrowd", bool),
        "ignore": column("ignore", bool) | column("difficult", bool),
        "quad": column("quad", bool),
        "mode": np.zeros(len(chunk), np.int8),
    }
    for row, each in enumerate(chunk):
        if each.bbox_mode is not None:
            columns["mode"][row] = _MODES.get(each.bbox_mode, 0)
        if each.attributes is not None and isinstance(each.attributes, _Attributes):
            columns["ignore"][row] |= bool(each.attributes.difficult)
            if each.attributes.rotation and lengths[row] == 4:
                columns["bbox"][row, 4] = np.radians(each.attributes.rotation)
    return columns


def _indices(
    ids: list[Any], used: np.ndarray, table: Sequence[ImageInfo | Category], kind: str, place: str
) -> np.ndarray:
    """Where each of `ids[used]` stands in its table. An id written once as 7 and once as "7" is the same id."""
    index: dict[int | str, int] = {}
    for number, entry in enumerate(table):
        if (first := index.setdefault(entry.id, number)) != number:
            file = place.rpartition(": ")[0]
            raise OdtkError(f"{file}: {kind} entries {first} and {number} have the same id, {entry.id!r}")
    found = np.array([index.get(each, -1) for each in ids], np.int64)
    if (found < 0).any():
        loose = {str(key).strip().lstrip("0"): number for key, number in index.items()}
        for row in np.flatnonzero(found < 0):
            found[row] = loose.get(str(ids[row]).strip().lstrip("0"), -1)
            if found[row] < 0:
                raise OdtkError(f"{place_of(place, int(np.argmax(used == row)))}: unknown {kind}_id {ids[row]!r}")
    return found[used]


def _with_boxes(
    labels: LabelSet, columns: dict[str, np.ndarray], entries: list[msgspec.Raw], source: Source, ours: bool
) -> LabelSet:
    """Turn the numbers in `labels.boxes`, which are still as written, into boxes."""

    def outline(row: int | np.integer) -> np.ndarray:
        return _outline(entries[row], where(labels, row))

    def hint(row: int) -> np.ndarray:
        try:
            return outline(five[row])
        except OdtkError:  # it is only evidence, so a damaged one is no reason to stop
            return np.empty((0, 2))

    def corners(row: int | np.integer, key: str) -> np.ndarray:
        values = getattr(decode_json(entries[row], _Annotation, where(labels, row)), key)
        if len(values) != 8:
            raise OdtkError(f"{where(labels, row)}: {key} has {len(values)} numbers; expected 4, 5 or 8")
        return np.reshape(values, (4, 2))

    boxes, lengths = labels.boxes, columns["length"]
    shapes = {row: corners(row, "bbox") for row in np.flatnonzero(~np.isin(lengths, (0, 4, 5)))}
    four, five = lengths == 4, np.flatnonzero(lengths == 5)
    two_corners = four & (columns["mode"] == _TWO_CORNERS)
    boxes[two_corners, 2:4] -= boxes[two_corners, :2]
    boxes[four] = ODTK.to_boxes(boxes[four])
    if source.box_form is None and (columns["mode"] == _DETECTRON2).any():
        source = replace(source, box_form=DETECTRON2)
    numbers = FiveNumbers(boxes[five], labels.image_index[five], hint)
    boxes[five] = settle(numbers, labels, source, ours).to_boxes(numbers.numbers)

    upright = four & (boxes[:, 4] == 0)
    for row in np.flatnonzero((lengths == 0) | (upright & source.rotated_bbox)):
        if len(points := outline(row)):
            shapes[row] = points
        elif not lengths[row]:
            raise OdtkError(f"{where(labels, row)}: there is neither a bbox nor a segmentation")
    kept = np.flatnonzero(columns["quad"] & ours)
    quads = np.full((len(boxes), 4, 2), np.nan) if shapes or len(kept) else None
    if quads is not None:
        boxes[list(shapes)], quads[list(shapes)] = outlines.fit_outlines(list(shapes.values()))
        quads[kept] = np.reshape([corners(row, "quad") for row in kept], (-1, 4, 2))
    return replace(labels, quads=quads, rotated=source.rotated_bbox or not len(boxes) or not upright.all())


def _outline(entry: msgspec.Raw, name: str) -> np.ndarray:
    """The points (K, 2) of an annotation's segmentation, with its parts joined."""
    shape = decode_json(entry, _Outlined, name).segmentation
    try:
        if isinstance(shape, _Mask):
            counts = outlines.unpack_counts(shape.counts) if isinstance(shape.counts, str) else shape.counts
            return outlines.run_outline(counts, *shape.size)
        parts: Iterable[Any] = [shape] if shape and isinstance(shape[0], float) else shape or []
        return np.concatenate([np.empty((0, 2)), *(np.array(part, np.float64).reshape(-1, 2) for part in parts)])
    except (ValueError, OverflowError) as error:
        reason = error if isinstance(shape, _Mask) else "expected pairs of x and y"
        raise OdtkError(f"{name}: segmentation: {reason}") from None
