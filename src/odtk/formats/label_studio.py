"""Label Studio's JSON export: percentages of the image's size, and degrees clockwise about a box's top-left corner."""

import cmath
import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from odtk.errors import OdtkError
from odtk.formats.collector import Collector, Tag
from odtk.formats.source import Source
from odtk.formats.text import decode_json, read_bytes
from odtk.images import IMAGE_SUFFIXES
from odtk.labels import LabelSet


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


def read(source: Source, path: Path) -> LabelSet:
    found = Collector(source)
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
        for number, result in enumerate(results):
            with found.entry(number):
                if result.type.startswith(("rectangle", "polygon", "ellipse")):
                    _add(found, result, named.get(result.id), number)
                elif result.type.startswith(("brush", "bitmask", "video")):
                    raise OdtkError(f"{result.type} results cannot be read; export brushes as PNG masks or COCO")
                elif result.type.startswith("keypoint"):
                    found.skipped["key points"] += 1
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
    names = value.rectanglelabels or value.polygonlabels or value.ellipselabels or named or ["object"]
    tag = Tag(names[0], number)
    if result.type.startswith("polygon"):
        return found.outline(tag, np.reshape(value.points or [], (-1, 2)) * (across, down))
    ellipse = result.type.startswith("ellipse")
    w, h = (value.radius_x, value.radius_y) if ellipse else (value.width, value.height)
    if value.x is None or value.y is None or w is None or h is None:
        raise OdtkError("the shape lacks its place or size")
    half = complex(w * across, h * down) * (1 if ellipse else 0.5)
    centre = complex(value.x * across, value.y * down)  # for an ellipse, which the editor draws about x, y
    if not ellipse:
        centre += half * cmath.exp(1j * math.radians(value.rotation or 0))
    start, end = centre - half, centre + half
    return found.upright(tag, start.real, start.imag, end.real, end.imag, value.rotation or None)
