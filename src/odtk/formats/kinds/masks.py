"""Folders of mask images, in which a value or colour marks one object, or one class."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from odtk.errors import OdtkError
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Format
from odtk.formats.outlines import pixel_corners
from odtk.formats.source import LabelSource
from odtk.formats.text import file_called, read_text
from odtk.images import read_image
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)

_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_LABEL_MAP = "labelmap.txt"
_LABEL_MAP_LINE = re.compile(r"([^:]+):(\d{1,9}|\d{1,3},\d{1,3},\d{1,3})(:.*)?")

_COLOUR = 1 << 40  # added to 0xRRGGBB, which keeps colours apart from grey values
_POTSDAM_OBJECTS = {_COLOUR + 0x0000FF: "building", _COLOUR + 0x00FF00: "tree", _COLOUR + 0xFFFF00: "car"}
_POTSDAM = {*_POTSDAM_OBJECTS, _COLOUR + 0x00FFFF, _COLOUR + 0xFF0000, 255, 0}  # the rest are surfaces and borders
_VOC_VOID = _COLOUR + 0xE0E0C0
_MAX_CLASSES = 32  # more colours than this tell objects apart, not classes
_MAX_VALUES = 65_536
_ENDING = re.compile(r"[_-](labels?(_noboundary)?|masks?|gt|seg|instances?(_ids?|_id_rgb)?)$", re.IGNORECASE)


@dataclass(frozen=True)
class _Mask:
    file: Path
    size: tuple[int, int]
    areas: dict[int, int]  # pixels of each value
    parts: dict[int, list[np.ndarray]]  # the hull of each connected part of each value


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    folder = source.path if source.path.is_dir() else source.path.parent
    maps = [file for each in (folder, folder.absolute().parent) if (file := file_called(_LABEL_MAP, each))]
    named = _label_map(maps[0]) if maps else None
    masks = [_trace(file) for file in files]
    classes, instances, meaning = _meaning(masks, named, folder.absolute().name)
    logger.warning(
        f"{source.path}: read as masks, {meaning}" + ("" if maps else f"; a {_LABEL_MAP} there can name the classes")
    )
    if source.images is None and source.image_folder == folder.absolute():  # those are the masks themselves
        beside = folder.absolute().parent / "images"
        source = replace(source, images=beside if beside.is_dir() else None, search_for_images=False)
    found = Collector(source)
    for mask in masks:
        stem = source.stem_of(mask.file)
        plain = _ENDING.sub("", stem)
        names = [f"{plain}_{bands}" for bands in ("RGB", "RGBIR", "IRRG")]  # Potsdam's images
        found.image(f"{mask.file}: region {{}}", *names, plain, size=mask.size)
        regions = ((value, part) for value, parts in mask.parts.items() if value in classes for part in parts)
        for number, (value, part) in enumerate(regions, 1):
            found.outline(Attributes(classes[value], number), pixel_corners(part), value if instances else None)
    return found.finish(list(classes.values()))


def _value(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else _COLOUR + (red << 16 | green << 8 | blue)


def _label_map(path: Path) -> dict[int, str]:
    """Lines of `name:r,g,b::`, as CVAT writes them, or of `name:value`."""
    classes = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            if not (match := _LABEL_MAP_LINE.fullmatch(re.sub(r"\s*([:,])\s*", r"\1", line.strip()))):
                raise OdtkError(f"{path}: line {number}: expected name:red,green,blue or name:value")
            values = [int(each) for each in match[2].split(",")]
            if match[1].strip().lower() != "background":
                classes[_value(*values) if len(values) == 3 else values[0]] = match[1].strip()
    return classes


def _meaning(masks: Sequence[_Mask], named: dict[int, str] | None, folder: str) -> tuple[dict[int, str], bool, str]:
    """The class of each value that marks objects; whether all of a value is one object; and that in words."""
    if named is not None:
        return named, False, f"with the classes in {_LABEL_MAP}"
    areas = sum((Counter(mask.areas) for mask in masks), Counter[int]())
    commonest = areas.most_common(1)[0][0]
    in_palette = sum(areas[value] for value in _POTSDAM) >= 0.99 * areas.total()
    if in_palette and commonest != 0 and 255 in areas and any(value in areas for value in _POTSDAM_OBJECTS):
        classes = {value: name for value, name in _POTSDAM_OBJECTS.items() if value in areas}
        return classes, False, f"in ISPRS Potsdam's colours, for {', '.join(classes.values())}"
    values = sorted(set(areas) - {0 if 0 in areas else commonest, _VOC_VOID})
    whole = [len(mask.parts[value]) == 1 for mask in masks for value in set(mask.parts) & set(values)]
    instances = sum(whole) >= 0.75 * len(whole) and (len(values) > _MAX_CLASSES or max(values, default=0) < _COLOUR)
    if re.search("class|semantic", folder, re.IGNORECASE):
        instances = False
    elif re.search("instance|segmentationobject", folder, re.IGNORECASE):
        instances = True
    if len(values) <= 1:
        return dict.fromkeys(values, "object"), False, "each connected region one object"
    if instances:
        return dict.fromkeys(values, "object"), True, "each value one object"
    if len(values) > 256:
        raise OdtkError(f"{masks[0].file}: {len(values):,} values, scattered in parts, are not a mask's")
    names = {value: f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value) for value in values}
    return names, False, "each value a class and each connected region one object"


def _trace(file: Path) -> _Mask:
    pixels = read_image(file)
    is_colour = pixels.shape[2] >= 3 and pixels.dtype == np.uint8
    if is_colour:
        plane = pixels[..., 0].astype(np.int32) << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2]
    elif pixels.dtype.kind in "iu" or ((np.abs(pixels) < 2**31).all() and (pixels == pixels.round()).all()):
        plane = pixels[..., 0]
    else:
        raise OdtkError(f"{file}: a mask holds whole numbers, and this image does not")
    starts = np.ones(plane.shape, bool)
    starts[:, 1:] = plane[:, 1:] != plane[:, :-1]
    if starts[:, 1:].sum() > max(0.25 * plane.size, 64):
        raise OdtkError(f"{file}: looks like a photograph, not a mask, and there are no label files beside it")
    areas, parts = {}, {}
    for code, area, window in _windows(plane, np.flatnonzero(starts), file):
        value = _value(code >> 16, code >> 8 & 255, code & 255) if is_colour else code
        areas[value] = area
        if value:
            parts[value] = _hulls(plane[window] == code, (window[1].start, window[0].start))
    return _Mask(file, (plane.shape[1], plane.shape[0]), areas, parts)


def _windows(plane: np.ndarray, starts: np.ndarray, file: Path) -> Iterator[tuple[int, int, tuple[slice, slice]]]:
    """Each value's area and extent, from its runs, so that a thousand objects cost no thousand passes."""
    lengths = np.diff(starts, append=plane.size)
    codes = plane.ravel()[starts]
    order = np.argsort(codes, kind="stable")
    values, firsts = np.unique(codes[order], return_index=True)
    if len(values) > _MAX_VALUES:
        raise OdtkError(f"{file}: {len(values):,} values is past the limit of {_MAX_VALUES:,} for a mask")
    for value, runs in zip(values.tolist(), np.split(order, firsts[1:]), strict=True):
        rows, columns = np.divmod(starts[runs], plane.shape[1])
        window = slice(int(rows[0]), rows[-1] + 1), slice(int(columns.min()), (columns + lengths[runs]).max())
        yield int(value), int(lengths[runs].sum()), window


def _hulls(inside: np.ndarray, offset: tuple[int, int]) -> list[np.ndarray]:
    import cv2

    contours, nesting = cv2.findContours(inside.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    outer = [contour for contour, links in zip(contours, nesting.reshape(-1, 4), strict=True) if links[3] < 0]
    return [cv2.convexHull(contour).reshape(-1, 2) for contour in reversed(outer)]


MASKS = Format("masks", "mask images", _SUFFIXES, lambda file: bool(file.start) and file.suffix in _SUFFIXES, read)
