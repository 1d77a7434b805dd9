"""Label Studio's JSON export: percentages of the image's size, and degrees clockwise about a box's top-left corner."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from odtk.errors import OdtkError
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Format, Preview
from odtk.formats.source import LabelSource
from odtk.formats.text import decode_json, read_bytes
from odtk.images import IMAGE_SUFFIXES
from odtk.labels import LabelSet

_SHAPES = ("rectangle", "polygon", "ellipse", "vector")
# Results that describe the image or another result, and mark no region of their own.
_NO_REGION = {"choices", "textarea", "taxonomy", "rating", "number", "datetime", "relation", "pairwise", "ranker"}


class _Vertex(msgspec.Struct, rename="camel"):
    x: float
    y: float
    is_bezier: bool | None = None


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    labels: list[str] | None = None
    rectanglelabels: list[str] | None = None
    polygonlabels: list[str] | None = None
    ellipselabels: list[str] | None = None
    vectorlabels: list[str] | None = None
    vertices: list[_Vertex] | None = None
    closed: bool | None = None


class _Result(msgspec.Struct):
    type: str = ""
    id: str | int | None = None
    original_width: float = 0
    original_height: float = 0
    value: _Value = msgspec.field(default_factory=_Value)


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def recognise(file: Preview) -> bool:
    keys = file.first_entry_keys or ()
    if "annotator" in keys and "data" not in keys:
        raise OdtkError(f"{file.path}: Label Studio's JSON-MIN export cannot be read; export as JSON")
    return "data" in keys


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    found, path = Collector(source), files[0]
    for index, task in enumerate(decode_json(read_bytes(path), list[_Task], path)):
        done = [each for each in task.annotations if not each.was_cancelled]
        if not done:
            found.skipped["tasks that nobody has labelled"] += 1
            continue
        if len(done) > 1:
            found.skipped["further annotations of a task, for the ground truth or else the last"] += len(done) - 1
        results = next((each for each in done if each.ground_truth), done[-1]).result
        size = next(((each.original_width, each.original_height) for each in results if each.original_width), (0, 0))
        found.image(f"{path}: task [{index}], result [{{}}]", *_names(task, f"{path}: task [{index}]"), size=size)
        # A plain Rectangle or Polygon gets its class from a second result with the same id.
        named = {each.id: each.value.labels for each in results if each.value.labels}
        regions = {each.id for each in results if each.type != "labels"}
        for number, result in enumerate(results):
            kind = result.type.removesuffix("labels")
            with found.entry(number):
                if kind == "keypoint" or (kind == "vector" and not result.value.closed):
                    found.skipped["key points and open lines"] += 1
                elif kind in _SHAPES:
                    _add(found, result, named.get(result.id), number)
                elif not (kind in _NO_REGION or (result.type == "labels" and result.id in regions)):
                    hint = "; export them as PNG masks or COCO" if kind in ("brush", "bitmask", "magicwand") else ""
                    raise OdtkError(f"results of type {result.type!r} cannot be read{hint}")
    return found.finish()


def _names(task: _Task, place: str) -> tuple[str, ...]:
    """The image's name with and without the eight characters that an upload puts before it."""
    values = [each for each in task.data.values() if isinstance(each, str)]
    address = task.data.get("image") or next((v for v in values if any(s in v.lower() for s in IMAGE_SUFFIXES)), None)
    if not isinstance(address, str):
        raise OdtkError(f"{place}: `data` names no image")
    name = unquote(address.rpartition("?d=")[2].partition("?")[0])
    name = name if "?d=" in address else name.rpartition("/")[2]
    return re.sub("^[0-9a-f]{8}-", "", name), name


def _add(found: Collector, result: _Result, named: list[str] | None, number: int) -> None:
    value = result.value
    across, down = result.original_width / 100, result.original_height / 100
    if not (across > 0 and down > 0):
        raise OdtkError("original_width or original_height is missing")
    names = (
        value.rectanglelabels or value.polygonlabels or value.ellipselabels or value.vectorlabels or named or ["object"]
    )
    attributes = Attributes(names[0], number)
    if result.type.startswith("vector"):
        if any(each.is_bezier for each in value.vertices or ()):
            raise OdtkError("vectors with Bézier curves cannot be read; draw the object as a polygon")
        points = [(each.x, each.y) for each in value.vertices or ()]
        return found.outline(attributes, np.reshape(points, (-1, 2)) * (across, down))
    if result.type.startswith("polygon"):
        return found.outline(attributes, np.reshape(value.points or [], (-1, 2)) * (across, down))
    ellipse = result.type.startswith("ellipse")
    w, h = (value.radius_x, value.radius_y) if ellipse else (value.width, value.height)
    if value.x is None or value.y is None or w is None or h is None:
        raise OdtkError("the shape lacks its place or size")
    half = complex(w * across, h * down) * (1 if ellipse else 0.5)
    centre = complex(value.x * across, value.y * down)  # for an ellipse, which the editor draws about x, y
    if not ellipse:
        centre += half * np.exp(1j * np.radians(value.rotation or 0))
    start, end = centre - half, centre + half
    return found.box_by_sides(attributes, start.real, start.imag, end.real, end.imag, value.rotation or None)


LABEL_STUDIO = Format("label-studio", "Label Studio JSON", (".json",), recognise, read, single_file=True)
