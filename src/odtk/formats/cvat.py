"""CVAT's XML 1.1, for images or video. A box's `rotation` is in degrees, clockwise about its centre."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from odtk.errors import OdtkError
from odtk.formats.collector import Collector, Tag
from odtk.formats.outlines import run_outline
from odtk.formats.source import Source
from odtk.formats.text import is_set, numbers, pixel_count, read_xml
from odtk.labels import LabelSet

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def read(source: Source, path: Path) -> LabelSet:
    root = read_xml(path, "annotations")
    found = Collector(source)
    for index, image in enumerate(root.iterfind("image"), 1):
        if not (name := image.get("name")):
            raise OdtkError(f"{path}: image {index} has no name")
        size = [pixel_count(image.get(side)) for side in ("width", "height")]
        found.image(f"{path}: image {name!r}, shape {{}}", name, size=size)
        for number, shape in enumerate(image, 1):
            with found.entry(number):
                _add(found, shape, shape.get("label"), number)
    size = [pixel_count(root.findtext(f"meta//original_size/{side}")) for side in ("width", "height")]
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise OdtkError(f"{path}: holds the frames of several videos; export each task on its own")
    for index, track in enumerate(root.iterfind("track"), 1):
        for number, shape in enumerate(track, 1):
            if "frame" in shape.attrib and not is_set(shape.get("outside")):
                name = f"frame_{shape.attrib['frame'].zfill(6)}"
                found.image(f"{path}: track {index}, shape {{}}", name, size=size, again=True)
                with found.entry(number):
                    _add(found, shape, track.get("label"), number)
    declared = [each.text for each in root.iterfind("meta/*/labels/label/name") if each.text]
    return found.finish(declared, heading=is_set(root.findtext("meta/heading")))


def _add(found: Collector, shape: Element, name: str | None, number: int) -> None:
    if shape.tag not in ("box", "ellipse", "polygon", "mask"):
        found.skipped[f"<{shape.tag}> entries, which enclose nothing"] += 1
        return
    if not name:
        raise OdtkError("label is missing")
    extras = {each.get("name", "").lower(): each.text or "" for each in shape.iterfind("attribute")}
    ignore = is_set(extras.get("difficult")) or is_set(extras.get("ignore"))
    crowd = is_set(extras.get("crowd")) or is_set(extras.get("is_crowd")) or is_set(extras.get("iscrowd"))
    tag = Tag(name, number, ignore, crowd, float(extras["score"]) if extras.get("score") else np.nan)
    fields = shape.attrib
    degrees = numbers(fields, "rotation")[0] if "rotation" in fields else None
    group = fields["group_id"] if is_set(fields.get("group_id")) else None
    if shape.tag == "box":
        left, top, right, bottom = numbers(fields, "xtl", "ytl", "xbr", "ybr")
        found.upright(tag, left, top, right, bottom, degrees)
    elif shape.tag == "ellipse":
        x, y, rx, ry = numbers(fields, "cx", "cy", "rx", "ry")
        found.upright(tag, x - rx, y - ry, x + rx, y + ry, degrees)
    elif shape.tag == "polygon":
        values = [float(each) for each in fields.get("points", "").replace(";", ",").split(",") if each.strip()]
        if len(values) % 2:
            raise OdtkError("points must be pairs of x and y")
        found.outline(tag, np.reshape(values, (-1, 2)), group)
    else:  # runs along the rows of the mask's own upright box
        left, top, width, height = numbers(fields, "left", "top", "width", "height")
        counts = [int(each) for each in fields.get("rle", "").split(",")]
        found.outline(tag, run_outline(counts, int(width), int(height))[:, ::-1] + np.array([left, top]), group)


def _with_text(parent: Element, **texts: str) -> Element:
    for tag, text in texts.items():
        SubElement(parent, tag).text = text
    return parent


def encode(labels: LabelSet) -> bytes:
    """CVAT for images 1.1. Flags and scores become attributes, which the header declares."""
    names = [_NOT_XML.sub("\ufffd", each.name) for each in labels.categories]
    flags = {"difficult": labels.ignore, "crowd": labels.crowd}
    extras = {key: np.where(mask, "true", "false").tolist() for key, mask in flags.items() if mask.any()}
    if labels.scores is not None:
        extras["score"] = [f"{each:.8f}" for each in labels.scores.tolist()]
    root = _with_text(Element("annotations"), version="1.1")
    meta = SubElement(root, "meta")
    task = _with_text(SubElement(meta, "task"), size=str(len(labels.images)), mode="annotation")
    if labels.heading:
        _with_text(meta, heading="true")
    declared = SubElement(task, "labels")
    for name in names:
        attributes = SubElement(_with_text(SubElement(declared, "label"), name=name, type="any"), "attributes")
        for key in extras:
            kind, default = ("text", "") if key == "score" else ("checkbox", "false")
            about = {"mutable": "False", "input_type": kind, "default_value": default, "values": default}
            _with_text(SubElement(attributes, "attribute"), name=key, **about)
    centre, half = labels.boxes[:, :2], labels.boxes[:, 2:4] / 2
    sides, degrees = np.c_[centre - half, centre + half].tolist(), (np.degrees(labels.boxes[:, 4]) % 360).tolist()
    for index, info in enumerate(labels.images):
        image = SubElement(root, "image", id=str(index), name=_NOT_XML.sub("\ufffd", info.file_name))
        if info.width:
            image.attrib.update(width=str(info.width), height=str(info.height))
        for row in labels.rows_of(index).tolist():
            box = SubElement(image, "box", label=names[labels.labels[row]], occluded="0", z_order="0")
            box.attrib.update(zip(("xtl", "ytl", "xbr", "ybr"), (f"{each:.3f}" for each in sides[row]), strict=True))
            if labels.rotated:
                box.set("rotation", f"{degrees[row]:.6f}")
            for key, values in extras.items():
                SubElement(box, "attribute", name=key).text = values[row]
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
