"""CVAT's XML 1.1, for images or video. A box's `rotation` is in degrees, clockwise about its centre."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from odtk.errors import OdtkError
from odtk.formats import output
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Destination, Format
from odtk.formats.outlines import as_points, run_outline
from odtk.formats.source import LabelSource, split_named
from odtk.formats.text import flag, numbers, pixel_count, read_xml, to_numbers
from odtk.labels import LabelSet

_OPEN_SHAPES = ("points", "polyline", "skeleton", "tag")
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _subsets(root: Element, images: Path | None) -> dict[str, str]:
    """The split that each subset of a project is. If `images` is the folder of one subset, only that one."""
    subsets = {name: split_named(name) for name in {each.get("subset", "") for each in root.iterfind("image")}}
    return {name: split for name, split in subsets.items() if images and images.absolute().name == name} or subsets


def splits(path: Path, images: Path | None) -> set[str]:
    found = set(_subsets(read_xml(path), images).values())
    return found if {"train", "val"} <= found else set()


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    root = read_xml(files[0], "annotations")
    found = Collector(source)
    _add_images(found, root)
    _add_tracks(found, root)
    declared = [each.text for each in root.iterfind("meta/*/labels/label/name") if each.text]
    return found.finish(declared, heading=root.findtext("meta/heading") == "true")


def _add_images(found: Collector, root: Element) -> None:
    path, split = found.source.path, found.source.split
    subsets = _subsets(root, found.source.images)
    if {"train", "val", split} <= set(subsets.values()):
        subsets = {name: each for name, each in subsets.items() if each == split}
    for index, image in enumerate(root.iterfind("image"), 1):
        if not (name := image.get("name")):
            raise OdtkError(f"{path}: image {index} has no name")
        if (subset := image.get("subset", "")) not in subsets:
            continue
        names = [f"{subset}/{name}", name] if subset else [name]  # a project's export has a folder for each subset
        size = [pixel_count(image.get(side)) for side in ("width", "height")]
        found.image(f"{path}: image {names[0]!r}, shape {{}}", *names, size=size)
        for number, shape in enumerate(image, 1):
            try:
                _add(found, shape, shape.get("label"), number)
            except OdtkError as error:
                raise found.fault(number, error) from None


def _add_tracks(found: Collector, root: Element) -> None:
    path = found.source.path
    size = [pixel_count(root.findtext(f"meta//original_size/{side}")) for side in ("width", "height")]
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise OdtkError(f"{path}: holds the frames of several videos; export each task on its own")
    for index, track in enumerate(root.iterfind("track"), 1):
        for number, shape in enumerate(track, 1):
            if "frame" in shape.attrib and shape.get("outside", "0").lower() not in ("1", "true"):
                name = f"frame_{shape.attrib['frame'].zfill(6)}"
                found.image(f"{path}: track {index}, shape {{}}", name, size=size, again=True)
                with found.entry(number):
                    _add(found, shape, track.get("label"), number)


def _add(found: Collector, shape: Element, name: str | None, number: int) -> None:
    if shape.tag in _OPEN_SHAPES:
        found.skipped[f"<{shape.tag}> entries, which enclose nothing"] += 1
        return
    if not name:
        raise OdtkError("label is missing")
    extras = {each.get("name", "").lower(): each.text or "" for each in shape.iterfind("attribute")}
    ignore, crowd = flag(extras, "difficult", "ignore"), flag(extras, "crowd", "is_crowd", "iscrowd")
    attributes = Attributes(name, number, ignore, crowd, numbers(extras, "score")[0] if extras.get("score") else np.nan)
    fields = shape.attrib
    degrees = numbers(fields, "rotation")[0] if "rotation" in fields else None
    group = None if fields.get("group_id", "") in ("", "0") else fields["group_id"]
    if shape.tag == "box":
        left, top, right, bottom = numbers(fields, "xtl", "ytl", "xbr", "ybr")
        found.box_by_sides(attributes, left, top, right, bottom, degrees)
    elif shape.tag == "ellipse":
        x, y, rx, ry = numbers(fields, "cx", "cy", "rx", "ry")
        found.box_by_sides(attributes, x - rx, y - ry, x + rx, y + ry, degrees)
    elif shape.tag == "polygon":
        values = to_numbers(filter(str.strip, re.split("[,;]", fields.get("points", ""))))
        found.outline(attributes, as_points(values), group)
    elif shape.tag == "mask":  # runs along the rows of the mask's own axis-aligned box
        left, top, width, height = numbers(fields, "left", "top", "width", "height")
        counts = to_numbers(fields.get("rle", "").split(","))
        found.outline(attributes, run_outline(counts, width, height)[:, ::-1] + np.array([left, top]), group)
    else:
        raise OdtkError(f"<{shape.tag}> shapes cannot be read")


def _with_text(parent: Element, **texts: str) -> Element:
    for tag, text in texts.items():
        SubElement(parent, tag).text = text
    return parent


def write(labels: LabelSet, to: Destination) -> None:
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
    output.write_file(to.path, ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


CVAT = Format(
    "cvat",
    "CVAT 1.1 XML",
    (".xml",),
    lambda file: file.xml_root == "annotations",
    read,
    single_file=True,
    splits=splits,
    write=write,
    output_suffixes=(".xml",),
    keeps=("scores", "ignore", "crowd", "heading"),
)
