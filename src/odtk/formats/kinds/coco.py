"""COCO JSON, as labels and as results: plain boxes, five-number boxes, polygons and run-length masks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from odtk.errors import OdtkError
from odtk.formats import outlines
from odtk.formats.box_convention import infer_form
from odtk.formats.box_evidence import FiveNumberBoxes
from odtk.formats.box_forms import DETECTRON2, ODTK, BoxForm
from odtk.formats.checks import place_of, where
from odtk.formats.class_numbers import classes_by_overlap
from odtk.formats.format import Format, Preview
from odtk.formats.kinds import coco_results, coco_writer
from odtk.formats.source import LabelSource
from odtk.formats.text import decode_json, read_bytes
from odtk.labels import FileVersion, ImageInfo, LabelSet
from odtk.spec import Category

logger = logging.getLogger(__name__)

Flag = bool | int | None
type _Columns = dict[str, np.ndarray]

_CHUNK = 4096  # annotations held as objects at a time, which bounds memory and suits the processor's cache
_TWO_CORNERS, _DETECTRON2 = 1, 2
_MODES = {0: _TWO_CORNERS, "XYXY_ABS": _TWO_CORNERS, 4: _DETECTRON2, "XYWHA_ABS": _DETECTRON2}  # of `bbox_mode`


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
    supercategory: Any = None


class _Attributes(msgspec.Struct, gc=False):
    """What CVAT adds to an annotation. Its rotation is in degrees, clockwise about the centre."""

    rotation: float | None = None
    difficult: Flag = None
    occluded: Any = None
    is_crowd: Flag = None
    iscrowd: Flag = None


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


class _Result(_Annotation, gc=False):
    """What Ultralytics adds."""

    file_name: str | None = None
    poly: tuple[float, ...] | None = None


class _Mark(msgspec.Struct):
    """Stands in the files that we write, which may say more than COCO can."""

    heading: bool = False


class _File(msgspec.Struct):
    images: list[_Image] | None = None
    categories: list[_Category] | None = None
    annotations: list[msgspec.Raw] | None = None
    odtk: _Mark | None = None


class _Mask(msgspec.Struct):
    size: tuple[float, float]
    counts: str | list[float]


class _RawOutline(msgspec.Struct):
    segmentation: msgspec.Raw = msgspec.Raw()


class _Outlined(msgspec.Struct):
    segmentation: _Mask | list[float | list[float | list[float]]] | None = None


def recognise(file: Preview) -> bool:
    if (keys := file.first_entry_keys) is not None:
        return not keys or "image_id" in keys
    return file.has_json_list("images") or (file.has_json_list("annotations") and not file.has_json_object("images"))


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    """Read labels, or results, whose missing tables are taken from `source.truth`."""
    path, truth = files[0], source.truth
    version = FileVersion.of(path)
    file = decode_json(read_bytes(path), _File | list[msgspec.Raw], path)
    place = f"{path}: annotations[{{}}]"
    if isinstance(file, list):
        file, place, version = _File(annotations=file), f"{path}: [{{}}]", None
    if file.images is None and truth is None:
        raise OdtkError(f"{path}: there is no `images` list; a list of detections goes with its label file")
    entries, is_bare = file.annotations or [], truth is not None and not file.images
    image_ids: dict[int | str, int] = {}
    category_ids: dict[int, int] = {}
    chunks = [_columns(each, image_ids, category_ids) for each in _chunks(entries, place, is_bare)]
    columns = {key: np.concatenate([each.pop(key) for each in chunks]) for key in list(chunks[0])}

    by_name, is_ultralytics = None, bool(columns["named"].any())
    if truth is not None and is_bare:
        images, by_name = truth.images, coco_results.images_by_name(list(image_ids), truth, is_ultralytics)
    else:
        images = _images(file.images or [], path)
    labels = LabelSet(
        images,
        [Category(each, str(each)) for each in category_ids],
        image_index=_indices(list(image_ids), columns["image"], images, "image", place, by_name),
        labels=columns["category"],
        boxes=columns["bbox"],
        crowd=columns["crowd"],
        ignore=columns["ignore"],
        scores=columns["score"] if truth is not None or (entries and not np.isnan(columns["score"]).any()) else None,
        heading=bool(file.odtk and file.odtk.heading),
        source=path,
        origins=np.stack([np.zeros(len(entries), np.int32), np.arange(len(entries), dtype=np.int32)], 1),
        places=[place],
        lists_categories=bool(file.categories),
    )
    labels, form = _with_boxes(labels, columns, entries, source, written_by_odtk=file.odtk is not None)
    if file.odtk is None:
        labels = replace(labels, crowd=_real_crowds(labels, columns["from_cvat"], entries))
    if truth is None:
        labels = replace(labels, coco_file=version, box_checksums=coco_writer.checksums(labels.boxes))
    elif entries and not file.categories and (by_name is not None or form != ODTK):  # another library's results
        start = 1 if is_ultralytics else None if by_name is None else 0
        advice = 'put the list under "annotations", beside a list of "categories" with the id and name of each'
        return replace(labels, categories=classes_by_overlap(labels, truth, start, advice))
    return _with_categories(labels, file, truth)


def _with_categories(labels: LabelSet, file: _File, truth: LabelSet | None) -> LabelSet:
    """Put the file's table, or else the truth's, in place of the ids that the annotations use."""
    used, listed = [each.id for each in labels.categories], file.categories or []
    categories: Sequence[Category] = [
        Category(each.id, str(each.id if each.name in (None, "") else each.name).strip()) for each in listed
    ]
    root = None
    may_be_root = file.odtk is None and len(listed) > 1 and listed[0].id == 0 and 0 not in used
    # Roboflow starts with a category that only groups the others, and often shares a name with one.
    if may_be_root and any(listed[0].name in (each.supercategory, each.name) for each in listed[1:] if each.name):
        root, *categories = categories
    if not categories:
        categories = sorted(labels.categories, key=attrgetter("id")) if truth is None else truth.categories
    indices = _indices(used, labels.labels, categories, "category", labels.places[0])
    return replace(labels, categories=categories, labels=indices, root_category=root)


def _real_crowds(labels: LabelSet, from_cvat: np.ndarray, entries: list[msgspec.Raw]) -> np.ndarray:
    """CVAT sets `iscrowd` on every mask, to say that it is run-length encoded. No real file has nothing but crowds."""
    crowd = labels.crowd.copy()
    for row in np.flatnonzero(crowd if crowd.all() else crowd & from_cvat).tolist():
        if bytes(decode_json(entries[row], _RawOutline, labels.source).segmentation).startswith(b"{"):
            attributes = decode_json(entries[row], _Annotation, labels.source).attributes
            crowd[row] = isinstance(attributes, _Attributes) and bool(attributes.is_crowd or attributes.iscrowd)
    return crowd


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


def _chunks(entries: list[msgspec.Raw], place: str, is_bare: bool) -> Iterator[list[_Annotation]]:
    kind: Any = _Result if is_bare else _Annotation
    for start in range(0, len(entries) or 1, _CHUNK):
        chunk = entries[start : start + _CHUNK]
        try:
            yield decode_json(b"[%b]" % b",".join(chunk), list[kind], place)
        except OdtkError:  # once more one by one, to name the entry
            yield [decode_json(each, kind, place_of(place, row)) for row, each in enumerate(chunk, start)]


def _columns(chunk: list[_Annotation], images: dict[Any, int], categories: dict[Any, int]) -> _Columns:
    """One array a field. Ids become their places in `images` and `categories`, which grow as new ones are met."""

    def column(name: str, kind: type) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), chunk), kind, len(chunk))

    named = np.zeros(len(chunk), bool)
    if chunk and isinstance(chunk[0], _Result):
        for row, result in enumerate(cast("list[_Result]", chunk)):
            if result.file_name or result.poly:
                named[row], result.image_id, result.bbox = (
                    True,
                    result.file_name or result.image_id,
                    result.poly or result.bbox,
                )
    bboxes = [each.bbox or () for each in chunk]
    lengths = np.fromiter(map(len, bboxes), np.int32, len(chunk))
    corners = np.reshape([bboxes[row] for row in np.flatnonzero(lengths == 8).tolist()], (-1, 4, 2))
    if (lengths != 5).any():
        bboxes = [(*each, 0, 0, 0, 0, 0)[:5] for each in bboxes]
    columns = {
        "image": np.array([images.setdefault(each.image_id, len(images)) for each in chunk], np.int32),
        "category": np.array([categories.setdefault(each.category_id, len(categories)) for each in chunk], np.int32),
        "bbox": np.fromiter(chain.from_iterable(bboxes), np.float64, 5 * len(chunk)).reshape(-1, 5),
        "length": lengths,
        "corners": corners,  # only of the rows with eight numbers
        "named": named,
        "from_cvat": np.zeros(len(chunk), bool),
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
            columns["from_cvat"][row] = each.attributes.occluded is not None
            columns["ignore"][row] |= bool(each.attributes.difficult)
            if each.attributes.rotation and lengths[row] == 4:
                columns["bbox"][row, 4] = np.radians(each.attributes.rotation)
    return columns


def _indices(
    ids: list[Any],
    used: np.ndarray,
    table: Sequence[ImageInfo | Category],
    kind: str,
    place: str,
    found: np.ndarray | None = None,
) -> np.ndarray:
    """Where each of `ids[used]` stands in its table, unless that is already `found`. 7 and "7" are the same id."""
    if found is None:
        index: dict[int | str, int] = {}
        for number, entry in enumerate(table):
            if (first := index.setdefault(entry.id, number)) != number:
                file = place.rpartition(": ")[0]
                raise OdtkError(f"{file}: {kind} entries {first} and {number} have the same id, {entry.id!r}")
        found = np.array([index.get(each, -1) for each in ids], np.int64)
        if len(missed := np.flatnonzero(found < 0)):
            loose = {str(key).strip().lstrip("0"): number for key, number in index.items()}
            found[missed] = [loose.get(str(ids[row]).strip().lstrip("0"), -1) for row in missed]
    for row in np.flatnonzero(found < 0)[:1]:
        raise OdtkError(f"{place_of(place, int(np.argmax(used == row)))}: unknown {kind}_id {ids[row]!r}")
    return found[used]


def _with_boxes(
    labels: LabelSet, columns: _Columns, entries: list[msgspec.Raw], source: LabelSource, written_by_odtk: bool
) -> tuple[LabelSet, BoxForm]:
    """Convert the numbers in `labels.boxes`, which are still as written. Also returns the form that they were in."""

    def outline_as_evidence(row: int) -> np.ndarray:
        try:
            return _outline(entries[five[row]], where(labels, five[row]))
        except OdtkError:  # the box does not need it, so a damaged one is no reason to stop
            return np.empty((0, 2))

    boxes, lengths = labels.boxes, columns["length"]
    for row in np.flatnonzero(~np.isin(lengths, (0, 4, 5, 8)))[:1]:
        raise OdtkError(f"{where(labels, row)}: bbox has {lengths[row]} numbers; expected 4, 5 or 8")
    four, five = lengths == 4, np.flatnonzero(lengths == 5)
    two_corners = four & (columns["mode"] == _TWO_CORNERS)
    boxes[two_corners, 2:4] -= boxes[two_corners, :2]
    boxes[four] = ODTK.to_boxes(boxes[four])
    if source.box_form is None and (columns["mode"] == _DETECTRON2).any():
        source = replace(source, box_form=DETECTRON2)
    written = FiveNumberBoxes(boxes[five], labels.image_index[five], columns["score"][five], outline_as_evidence)
    form = infer_form(written, labels, source, written_by_odtk)
    boxes[five] = form.to_boxes(written.numbers)

    axis_aligned = four & (boxes[:, 4] == 0)
    shapes, without_outline = {}, 0
    for row in np.flatnonzero((lengths == 0) | (axis_aligned & source.rotated_bbox)):
        if len(points := _outline(entries[row], where(labels, row))):
            shapes[row] = points
            axis_aligned[row] &= outlines.is_axis_aligned_rectangle(points)
        elif not lengths[row]:
            raise OdtkError(f"{where(labels, row)}: there is neither a bbox nor a segmentation")
        elif not columns["from_cvat"][row]:  # there, an angle of 0 is meant
            without_outline += 1
    rotated = not len(boxes) or not axis_aligned.all()
    if rotated and without_outline:
        logger.warning(f"{source.path}: {without_outline:,} boxes have no outline, so they stay axis-aligned")

    labelled, eight = np.flatnonzero(columns["quad"] & written_by_odtk), lengths == 8
    quads = np.full((len(boxes), 4, 2), np.nan) if shapes or len(labelled) or eight.any() else None
    if quads is not None:
        boxes[list(shapes)], quads[list(shapes)] = outlines.fit_outlines(list(shapes.values()))
        boxes[eight], quads[eight] = outlines.fit_quads(columns["corners"]), columns["corners"]
        for row in labelled:
            if len(quad := decode_json(entries[row], _Annotation, where(labels, row)).quad) != 8:
                raise OdtkError(f"{where(labels, row)}: quad has {len(quad)} numbers; expected 8")
            quads[row] = np.reshape(quad, (4, 2))
    return replace(labels, quads=quads, rotated=rotated), form


def _outline(entry: msgspec.Raw, name: str) -> np.ndarray:
    """The points (K, 2) of an annotation's segmentation, with its parts joined."""
    shape = decode_json(entry, _Outlined, name).segmentation
    try:
        if isinstance(shape, _Mask):
            counts = outlines.unpack_counts(shape.counts) if isinstance(shape.counts, str) else shape.counts
            return outlines.run_outline(counts, *shape.size)
        parts: Iterable[Any] = [shape] if shape and isinstance(shape[0], float) else shape or []
        return np.concatenate([np.empty((0, 2)), *map(_part_points, parts)])
    except OdtkError as error:
        raise OdtkError(f"{name}: segmentation: {error}") from None


def _part_points(part: Any) -> np.ndarray:
    """One polygon, as x, y, x, y or as a list of pairs."""
    try:
        values = np.array(part, np.float64).ravel()
    except ValueError:
        raise OdtkError("expected pairs of x and y") from None
    return outlines.as_points(values)


class _Scored(msgspec.Struct, gc=False):
    score: float | None = None


class _Results(msgspec.Struct):
    odtk: _Mark
    annotations: list[_Scored]


def is_own_result(path: Path) -> bool:
    return all(each.score is not None for each in decode_json(read_bytes(path), _Results, path).annotations)


COCO = Format(
    "coco",
    "COCO JSON",
    (".json",),
    recognise,
    read,
    single_file=True,
    write=coco_writer.write,
    output_suffixes=(".json", ""),
    aliases=("odtk",),
    keeps=("scores", "ignore", "crowd", "heading", "ids", "outlines"),
    is_own_result=is_own_result,
    for_scoring=True,
)
