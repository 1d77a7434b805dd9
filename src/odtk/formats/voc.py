"""Pascal VOC XML, one file an image, and the rotated kinds built on it: roLabelImg, SSDD and DIOR-R."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from odtk.errors import OdtkError
from odtk.formats.collector import Collector, Tag
from odtk.formats.source import Source
from odtk.formats.text import children, is_set, numbers, pixel_count, read_xml
from odtk.labels import LabelSet

_CORNERS = [
    [f"{axis}{corner}" for corner in corners for axis in "xy"]
    for corners in ("0123", "1234", ("_left_top", "_right_top", "_right_bottom", "_left_bottom"))
]


def read(source: Source, files: Sequence[Path]) -> LabelSet:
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
    tag = Tag(fields["name"], number, is_set(fields.get("difficult")))
    shapes = {child.tag: children(child) for child in entry if len(child)}
    for shape in shapes.values():  # corners come first, since they leave no doubt about the angle
        for keys in _CORNERS:
            if keys[0] in shape and "x5" not in shape:
                return found.quad(tag, numbers(shape, *keys))
    if "robndbox" in shapes:  # roLabelImg: radians, clockwise, from 0 to pi
        box = numbers(shapes["robndbox"], "cx", "cy", "w", "h", "angle")
        if abs(box[4]) > 7:
            raise OdtkError(f"the angle is {box[4]:g}, but roLabelImg's angles are in radians")
        return found.box(tag, box)
    if "rotated_bndbox" in shapes or "bndbox" not in shapes:
        raise OdtkError("there is no bndbox, robndbox or set of four corners")
    extras = {each.findtext("name"): each.findtext("value", "") for each in entry.iterfind("attributes/attribute")}
    degrees = float(extras["rotation"]) if "rotation" in extras else None  # CVAT's export
    left, top, right, bottom = numbers(shapes["bndbox"], "xmin", "ymin", "xmax", "ymax")
    return found.upright(tag, left, top, right, bottom, degrees or None)
