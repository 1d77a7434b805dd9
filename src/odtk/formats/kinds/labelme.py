"""LabelMe and X-AnyLabeling JSON, one file an image. Both store a rotated box as its corners."""

import base64
import binascii
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odtk.errors import OdtkError
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Format
from odtk.formats.outlines import pixel_corners
from odtk.formats.source import LabelSource
from odtk.formats.text import decode_json, flag, read_bytes
from odtk.images import decode_image
from odtk.labels import LabelSet

_OPEN_SHAPES = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: Any = None
    flags: dict[str, Any] | None = None
    mask: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    for path in files:
        file = decode_json(read_bytes(path), _File, path)
        stem, size = source.stem_of(path), (file.image_width or 0, file.image_height or 0)
        found.image(f"{path}: shapes[{{}}]", stem, file.image_path or stem, size=size)
        for number, shape in enumerate(file.shapes):
            with found.entry(number):
                _add(found, shape, number)
    return found.finish()


def _add(found: Collector, shape: _Shape, number: int) -> None:
    kind, flags, points = shape.shape_type or "polygon", shape.flags or {}, np.reshape(shape.points, (-1, 2))
    if kind in _OPEN_SHAPES or shape.label == "_background_":
        found.skipped["points, lines and background shapes"] += 1
        return
    if len(points) < 2:
        raise OdtkError(f"a {kind} cannot have {len(points)} points")
    ignore = shape.label == "__ignore__" or flag(flags, "difficult", "ignore")
    ignore = ignore or flag({"difficult": shape.difficult}, "difficult")
    attributes = Attributes(str(shape.label), number, ignore, flag(flags, "crowd", "iscrowd"))
    if kind == "rectangle" and (len(points) == 2 or len(np.unique(points[:, 0].round(2))) <= 2):
        found.box_by_sides(attributes, *points.min(0), *points.max(0))
    elif kind == "circle":  # the centre, and a point on the rim
        radius = np.hypot(*(points[1] - points[0]))
        found.box_by_sides(attributes, *(points[0] - radius), *(points[0] + radius))
    elif kind == "mask":  # a PNG that fills the rectangle between two points
        try:
            png = base64.b64decode((shape.mask or "").encode())
        except binascii.Error:
            raise OdtkError("the mask is not in base64") from None
        pixels = np.argwhere(decode_image(png, "mask").any(2))[:, ::-1]
        found.outline(attributes, pixel_corners(pixels) + np.floor(points.min(0)), shape.group_id)
    else:  # X-AnyLabeling gives whole boxes a group to link them, not to join them
        found.outline(attributes, points, shape.group_id if kind == "polygon" else None)


LABELME = Format("labelme", "LabelMe and X-AnyLabeling", (".json",), lambda file: file.has_json_list("shapes"), read)
