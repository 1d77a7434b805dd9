"""Pascal VOC XML, one file an image, and the rotated kinds built on it: roLabelImg, SSDD and DIOR-R."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from odtk.errors import OdtkError
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Format, Preview
from odtk.formats.outlines import as_points
from odtk.formats.source import LabelSource
from odtk.formats.text import children, flag, numbers, pixel_count, read_xml
from odtk.labels import LabelSet

_NO_POINTS = np.empty((0, 2))
_CORNERS = [
    [f"{axis}{corner}" for corner in corners for axis in "xy"]
    for corners in ("0123", "1234", ("_left_top", "_right_top", "_right_bottom", "_left_bottom"))
]


def recognise(file: Preview) -> bool:
    return file.xml_root == "annotation" and b"<objects>" not in file.start  # FAIR1M has the same root


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    for file in files:
        root = read_xml(file, "annotation")
        if root.find("objects") is not None:
            raise OdtkError(f"{file}: <objects> is not part of VOC, roLabelImg or SSDD files")
        size = [pixel_count(root.findtext(f"size/{side}")) for side in ("width", "height")]
        stem = source.stem_of(file)
        found.image(f"{file}: object {{}}", stem, children(root).get("filename", stem), size=size)
        for number, entry in enumerate(root.iterfind("object"), 1):
            with found.entry(number):
                _add(found, entry, number)
    return found.finish()


def _add(found: Collector, entry: Element, number: int) -> None:
    fields = children(entry)
    if "name" not in fields:
        raise OdtkError("name is missing")
    attributes = Attributes(fields["name"], number, flag(fields, "difficult"))
    polygon = _polygon(entry) if entry.find("polygon") is not None else _NO_POINTS
    if len(polygon) == 4 or (len(polygon) == 5 and (polygon[0] == polygon[4]).all()):
        return found.outline(attributes, polygon)
    shapes = {child.tag: children(child) for child in entry if len(child)}
    for shape in shapes.values():  # corners come first, since they leave no doubt about the angle
        for keys in _CORNERS:
            if keys[0] in shape and "x5" not in shape:
                return found.quad(attributes, numbers(shape, *keys))
    if "robndbox" in shapes:  # roLabelImg: radians, clockwise, from 0 to pi
        box = numbers(shapes["robndbox"], "cx", "cy", "w", "h", "angle")
        if abs(box[4]) > 7:
            raise OdtkError(f"the angle is {box[4]:g}, but roLabelImg's angles are in radians")
        return found.box(attributes, box)
    if len(polygon) and (found.source.rotated_bbox or "bndbox" not in shapes):
        return found.outline(attributes, polygon)
    if "rotated_bndbox" in shapes or "bndbox" not in shapes:
        raise OdtkError("there is no bndbox, robndbox or polygon")
    for each in (fields, shapes["bndbox"]):
        for key in each.keys() & {"angle", "rotation", "theta"}:
            if numbers(each, key) != [0]:
                raise OdtkError(
                    f"<{key}> is not part of VOC or roLabelImg files, so its unit and direction are unknown"
                )
    extras = {each.findtext("name", ""): each.findtext("value", "") for each in entry.iterfind("attributes/attribute")}
    degrees = numbers(extras, "rotation")[0] if "rotation" in extras else None  # CVAT's export
    left, top, right, bottom = numbers(shapes["bndbox"], "xmin", "ymin", "xmax", "ymax")
    return found.box_by_sides(attributes, left, top, right, bottom, degrees or None)


def _polygon(entry: Element) -> np.ndarray:
    """The points (K, 2) of an object's <polygon>: x1, y1 and so on, as Roboflow writes it, or a <pt> for each."""
    values: list[float] = []
    for polygon in entry.iterfind("polygon"):
        fields = children(polygon)
        indices = sorted(int(key[1:]) for key in fields if key[0] == "x" and key[1:].isdecimal())
        values += numbers(fields, *(f"{axis}{index}" for index in indices for axis in "xy"))
        values += [value for point in polygon if len(point) for value in numbers(children(point), "x", "y")]
    return as_points(values)


VOC = Format("voc", "Pascal VOC, roLabelImg, SSDD and DIOR-R XML", (".xml",), recognise, read)
