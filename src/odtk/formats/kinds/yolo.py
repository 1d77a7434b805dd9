"""YOLO: one text file an image, with `class x1 y1 ... x4 y4` relative to the image's size.

Plain boxes (`class cx cy w h`), polygons and the boxes of pose labels are read too. A number after the shape is a
score. The YAML file that lists a data set's splits is read in `yolo_dataset`.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from odtk._utils.atomic import replacing, replacing_folder
from odtk.errors import OdtkError, option
from odtk.formats import output
from odtk.formats.class_numbers import classes_by_overlap
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Destination, Format, Preview
from odtk.formats.kinds.dota import MAX_RELATIVE
from odtk.formats.outlines import as_points, clip_corners, corners_of
from odtk.formats.source import LabelSource
from odtk.formats.text import file_called, object_lines, read_text, to_numbers
from odtk.images import image_size
from odtk.images.folders import walk
from odtk.images.names import match_image_names, without_suffix
from odtk.labels import LabelSet
from odtk.spec import Category

logger = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")
_MAX_YAML_BYTES = 2**20
_MAX_UNUSED_CLASSES = 80  # in a row, without a list of names. A part of COCO's classes has fewer
_VISIBILITIES = {0, 1, 2}  # a key point is not labelled, hidden or visible
_POSE_WITHOUT_SHAPE = "the numbers after the box look like key points; give the YAML file, with `kpt_shape`"


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's settings. Every value stays text, so that no tag runs code and a class called `no` keeps its name."""
    import yaml

    text = read_text(path, _MAX_YAML_BYTES)
    try:
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, OverflowError, ValueError) as error:
        raise OdtkError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from None
    return settings if isinstance(settings, dict) else {}


@dataclass(frozen=True)
class Schema:
    """What a YAML file, or a list of classes, says of the label files."""

    names: dict[int, str] = field(default_factory=dict)
    key_point_values: int = 0  # the numbers after each box of a pose data set

    @classmethod
    def read(cls, path: Path) -> Self:
        is_yaml = path.suffix.lower() in YAML_SUFFIXES
        settings = read_yaml(path) if is_yaml else {"names": read_text(path).strip().splitlines()}
        names, shape = settings.get("names"), settings.get("kpt_shape", ["0", "0"])
        pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
        if not pairs or not all(_is_count(str(key)) and isinstance(name, str) for key, name in pairs):
            raise OdtkError(f"{path}: `names` must list the classes, or map their numbers to them")
        if not (isinstance(shape, list) and len(shape) == 2 and all(map(_is_count, shape))):
            raise OdtkError(f"{path}: `kpt_shape` must give the number of key points, and the values of each")
        return cls({int(key): name.strip() for key, name in pairs}, int(shape[0]) * int(shape[1]))

    @classmethod
    def near(cls, path: Path) -> Self:
        """From the nearest YAML file or list of classes, at most two folders up."""
        home = path.absolute() if path.is_dir() else path.absolute().parent
        for folder in (home, *home.parents[:2]):
            for file in sorted(folder.glob("*.y*ml", case_sensitive=False)):
                if file.is_file() and file.stat().st_size <= _MAX_YAML_BYTES and b"names:" in file.read_bytes():
                    return cls.read(file)
            if listing := file_called("classes.txt", folder) or file_called("obj.names", folder):
                return cls.read(listing)
        return cls()


def _is_count(text: object) -> bool:
    return isinstance(text, str) and text.isdecimal() and len(text) < 6


class Pair(NamedTuple):
    labels: Path | None  # None for a background image
    image: Path  # it may lack its suffix, or be where the image only should be


def swap_folder(path: Path, old: str, new: str) -> Path:
    """YOLO's rule for getting from images to labels and back: replace the last folder of that name."""
    parts = list(path.parts)
    if found := [index for index, part in enumerate(parts) if part.lower() == old]:
        parts[found[-1]] = new
    return Path(*parts)


def pair_folders(images: Path, labels: Path) -> list[Pair]:
    """Each image with its label file, and then the label files that have no image."""
    files = {name[:-4]: labels / name for name in walk(labels, (".txt",)) if Path(name).name.lower() != "classes.txt"}
    pictures = walk(images) if images.is_dir() else []
    matches = match_image_names(files, pictures)
    owners = {rows[0]: stem for stem, rows in zip(files, matches, strict=True) if len(rows) == 1}
    pairs = [Pair(files.pop(owners.get(row, ""), None), images / name) for row, name in enumerate(pictures)]
    return pairs + [Pair(file, images / stem) for stem, file in files.items()]


def recognise(file: Preview) -> bool:
    values = [each for each in file.numbers if each is not None]
    if len(values) < 5 or len(values) < len(file.numbers):
        return False
    if len(values) == 9 and all(line.startswith("4,") for line in file.lines):
        return False  # licence plates as WPOD-NET keeps them: the number of corners, then four x, then four y
    return all(abs(each) <= MAX_RELATIVE for each in values[1 : 9 if len(values) >= 9 else 5])


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    """Label files named without their YAML file."""
    labels = source.path.absolute()
    images = swap_folder(labels, "labels", "images")
    if images != labels and images.is_dir() and (source.images or images).resolve() == images.resolve():
        source, pairs = replace(source, images=images), pair_folders(images, labels)
    else:
        pairs = [Pair(file, swap_folder(file.absolute(), "labels", "images").with_suffix("")) for file in files]
    return read_pairs(source, pairs, Schema.near(source.path))


def _sizes(source: LabelSource, pairs: Sequence[Pair]) -> list[tuple[str, int, int]]:
    """Each image's name, width and height."""
    wanted = [str(each.image) for each in pairs]
    if source.truth is not None and all(each.width for each in source.truth.images):
        known = source.truth.images
        matches = match_image_names(wanted, [each.file_name for each in known])
        sizes = [[(known[i].file_name, known[i].width, known[i].height) for i in rows] for rows in matches]
    else:
        sizes = [[(str(path), *image_size(path)) for path in options] for options in source.find(wanted)]
    for (file, image), options in zip(pairs, sizes, strict=True):
        if len(options) != 1:
            fault = "could be several files" if options else f"is missing; give its folder as {option('images')}"
            name = without_suffix(image.name)
            raise OdtkError(f"{file or image}: YOLO's coordinates need the image's size, and {name!r} {fault}")
    return [options[0] for options in sizes]


class _Line(NamedTuple):
    label: int
    coordinates: list[float]
    score: float
    may_be_pose: bool  # after a box, every third number could be a key point's visibility


def _parse(line: str, schema: Schema, is_result: bool) -> _Line:
    label, *values = to_numbers(line.replace(",", " ").replace(";", " ").split())
    if not (label in schema.names if schema.names else label.is_integer() and 0 <= label < 2**31):
        raise OdtkError(f"unknown class {label:g}" + (f"; `names` has {len(schema.names)}" if schema.names else ""))
    may_be_pose = False
    if schema.key_point_values:
        if len(values) - 4 - schema.key_point_values not in (0, 1):
            raise OdtkError(f"`kpt_shape` asks for a box and {schema.key_point_values} numbers of key points")
        del values[4 : 4 + schema.key_point_values]
    elif len(values) > 4 and len(values) % 3 == 1 and _VISIBILITIES.issuperset(values[6::3]):
        may_be_pose = True
        if 2 in values[6::3]:
            raise OdtkError(_POSE_WITHOUT_SHAPE)
    score = values.pop() if len(values) % 2 else np.nan
    if len(values) < 4:
        raise OdtkError(f"expected a class and 4, 8 or more coordinates, not {line[:80]!r}")
    if max(values) > MAX_RELATIVE or min(values) < 1 - MAX_RELATIVE:
        raise OdtkError("YOLO's coordinates are relative to the image's size, but these are far outside 0 to 1")
    if (score < 0 or score > 1) or (not is_result and len(values) == 4 and not np.isnan(score)):
        raise OdtkError("the last number is no score, and if it is an angle nothing gives its unit or direction")
    return _Line(int(label), values, score, may_be_pose)


def read_pairs(source: LabelSource, pairs: Sequence[Pair], schema: Schema) -> LabelSet:
    if source.images is not None:
        source = replace(source, images=source.images.absolute())
    found = Collector(source)
    first_use: dict[int, tuple[Path | None, int]] = {}
    pose_like = set()
    for (file, _), (image, width, height) in zip(pairs, _sizes(source, pairs), strict=True):
        found.image(f"{file}: line {{}}", image, size=(width, height))
        for number, line in object_lines(file) if file else ():
            try:
                label, values, score, may_be_pose = _parse(line, schema, source.truth is not None)
            except OdtkError as error:
                raise found.fault(number, error) from None
            first_use.setdefault(label, (file, number))
            pose_like.add(may_be_pose)
            attributes = Attributes(str(label), number, score=score)
            values[::2], values[1::2] = [x * width for x in values[::2]], [y * height for y in values[1::2]]
            if len(values) == 8:
                found.quad(attributes, values)
            elif len(values) == 4:
                x, y, w, h = values
                found.box_by_sides(attributes, x - w / 2, y - h / 2, x + w / 2, y + h / 2)
            else:
                found.outline(attributes, as_points(values))
    if pose_like == {True}:
        raise OdtkError(f"{source.path}: {_POSE_WITHOUT_SHAPE}")
    if schema.key_point_values:
        logger.warning(f"{source.path}: read the boxes of these pose labels, and left out their key points")
    ids = sorted(schema.names) or _class_numbers(first_use)
    labels = found.finish([str(each) for each in ids])
    labels = replace(labels, categories=[Category(each, schema.names.get(each) or str(each)) for each in ids])
    if source.truth is not None and len(labels) and not schema.names:
        return replace(labels, categories=classes_by_overlap(labels, source.truth, 0, "list them in classes.txt"))
    return labels


def _class_numbers(first_use: dict[int, tuple[Path | None, int]]) -> list[int]:
    """Without names, every number up to the highest is a class, so a slip of the keyboard could add thousands."""
    highest = -1
    for label in sorted(first_use):
        if label - highest > _MAX_UNUSED_CLASSES:
            file, number = first_use[label]
            raise OdtkError(
                f"{file}: line {number}: class {label} follows {label - highest - 1:,} numbers that no object has; "
                "correct it, or list the classes in classes.txt"
            )
        highest = label
    return list(range(highest + 1))


def _yaml_file(path: Path) -> Path:
    """The YAML file to write, given it or its folder."""
    return path if path.suffix.lower() in YAML_SUFFIXES else path / "data.yaml"


def _label_lines(labels: LabelSet, clip: bool) -> tuple[LabelSet, list[str]]:
    """The objects that YOLO can hold, and a line for each."""
    if lacking := [each.file_name for each in labels.images if not (each.width and each.height)]:
        raise OdtkError(f"{labels.source}: YOLO's coordinates need the size of {lacking[0]!r}; give {option('images')}")
    if labels.crowd.any():
        logger.warning(f"YOLO has no crowd regions: left out {labels.crowd.sum():,}")
        labels = labels.select(~labels.crowd)
    if labels.ignore.any():
        logger.warning(f"YOLO has no ignore flag: {labels.ignore.sum():,} flagged objects are written as ordinary ones")
    sizes = np.array([(each.width, each.height) for each in labels.images]).reshape(-1, 2)[labels.image_index, None]
    corners = corners_of(labels.boxes, labels.quads)
    if clip:
        outside = ((corners < 0).all(1) | (corners > sizes).all(1)).any(1)
        if outside.any():
            logger.warning(f"{labels.source}: left out {outside.sum():,} objects that lie wholly outside their image")
            labels, corners, sizes = labels.select(~outside), corners[~outside], sizes[~outside]
        corners = clip_corners(corners, sizes)
    shapes = corners / sizes
    if not labels.rotated:
        shapes = np.c_[shapes.mean(1), np.ptp(shapes, axis=1)]
    rows = zip(labels.labels.tolist(), output.format_rows(shapes, 8), strict=True)
    return labels, [f"{label} {shape}\n" for label, shape in rows]


def write(labels: LabelSet, to: Destination) -> None:
    """Write the YAML file, and the folder `labels` beside it."""
    import yaml

    path = _yaml_file(to.path)
    files = dict(output.files_by_image(*_label_lines(labels, to.clip)))
    names = yaml.safe_dump({"names": dict(enumerate(each.name for each in labels.categories))}, allow_unicode=True)
    text = f"train: images  # put the images here\nval: images  # change this to a split of its own\n{names}"
    if not (path.parent / "labels").resolve().is_relative_to(path.parent.resolve()):
        raise OdtkError(f"{path.parent / 'labels'}: is a link that leads out of {path.parent}")
    with ExitStack() as stack:
        folder = path.parent if path.parent.exists() else stack.enter_context(replacing_folder(path.parent))
        stack.enter_context(replacing(folder / path.name)).write_bytes(text.encode())
        output.write_folder(folder / "labels", files)


YOLO = Format(
    "yolo",
    "YOLO",
    (".txt",),
    recognise,
    read,
    write=write,
    output_suffixes=YAML_SUFFIXES,
    aliases=("yolo-obb",),
    writes_folder=True,
    replaces=lambda path: [_yaml_file(path), *output.text_files_in(_yaml_file(path).parent / "labels")],
)
