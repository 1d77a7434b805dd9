"""YOLO: one text file an image, `class x1 y1 ... x4 y4` as shares of its size, and a YAML file of names and splits.

Plain boxes (`class cx cy w h`) and polygons are read too. A number after the shape is a score.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from odtk.errors import OdtkError
from odtk.formats import output
from odtk.formats.collector import Collector, Tag
from odtk.formats.outlines import corners_of
from odtk.formats.source import Source
from odtk.formats.text import lines, read_text
from odtk.images import find_images, image_size
from odtk.images.folders import match_names, walk, without_suffix
from odtk.labels import LabelSet
from odtk.spec import Category

logger = logging.getLogger(__name__)

MAX_YAML_BYTES = 2**20
_MAX_CLASSES = 100_000
_SPLITS = ("train", "val", "test")


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's settings. Every value stays text, so that no tag runs code and a class called `no` keeps its name."""
    import yaml

    try:
        settings = yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, OverflowError, ValueError) as error:
        if isinstance(error, OdtkError):
            raise
        raise OdtkError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from None
    return settings if isinstance(settings, dict) else {}


def _names(path: Path) -> dict[int, str]:
    names = read_text(path).strip().splitlines() if path.suffix == ".txt" else read_yaml(path).get("names")
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    if not pairs or not all(
        str(key).isdecimal() and len(str(key)) < 6 and isinstance(name, str) for key, name in pairs
    ):
        raise OdtkError(f"{path}: `names` must list the classes, or map their numbers to them")
    return {int(key): name.strip() for key, name in pairs}


def _names_near(path: Path) -> dict[int, str]:
    """The class names in the nearest YAML file or classes.txt, at most two folders up."""
    home = path.absolute() if path.is_dir() else path.absolute().parent
    for folder in (home, *home.parents[:2]):
        for file in sorted([*folder.glob("*.[yY][aA][mM][lL]"), *folder.glob("*.[yY][mM][lL]")]):
            if file.stat().st_size <= MAX_YAML_BYTES and b"names:" in file.read_bytes():
                return _names(file)
        if (folder / "classes.txt").is_file():
            return _names(folder / "classes.txt")
    return {}


def _swapped(path: Path, old: str, new: str) -> Path:
    """YOLO's rule for getting from images to labels and back: replace the last folder of that name."""
    parts = list(path.parts)
    if found := [index for index, part in enumerate(parts) if part.lower() == old]:
        parts[found[-1]] = new
    return Path(*parts)


def _split(home: Path, root: str, entry: str) -> Path | None:
    """Where a split lies. `path` is often another machine's, and Roboflow writes ../train for ./train."""
    parts = entry.replace("\\", "/").split("/")
    options = [home / root / entry, *(home.joinpath(*parts[start:]) for start in range(len(parts)))]
    options.sort(key=lambda each: ".." in each.parts[len(home.parts) :] and parts[0] == "..")
    return next((each for each in options if _exists(each) or _exists(_swapped(each, "images", "labels"))), None)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # a name that is too long
        return False


def find_splits(path: Path, images: Path | None) -> tuple[dict[Path, str], list[str]]:
    """Which split each folder is (only those inside `images`, if any are), and a note on each that is missing."""
    settings, home, missing = read_yaml(path), path.absolute().parent, []
    root = settings["path"] if isinstance(settings.get("path"), str) else ""
    splits: dict[Path, str] = {}
    for key in _SPLITS:
        value = settings.get(key) or []
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise OdtkError(f"{path}: `{key}` must be a path or a list of paths")
            if (folder := _split(home, root, entry)) is not None:
                splits.setdefault(folder, key)
            elif entry not in ("null", "~"):
                missing.append(f"{path}: left out `{key}`, since {entry!r} is not there")
    if not splits:
        raise OdtkError(f"{path}: none of the folders in `train`, `val` and `test` is there")
    if images is not None:
        given = images.resolve()
        splits = {folder: key for folder, key in splits.items() if folder.resolve().is_relative_to(given)} or splits
    return splits, missing


def read_dataset(source: Source, path: Path) -> LabelSet:
    """Every split that the YAML file names or, where the image folder or `source.split` picks some, only those."""
    home, names = path.absolute().parent, _names(path)
    splits, missing = find_splits(path, source.images)
    for message in missing:
        logger.warning(message)
    if source.split is not None and len(set(splits.values())) > 1:
        splits = {folder: key for folder, key in splits.items() if key == source.split}
        if not splits:
            raise OdtkError(
                f"{path}: there is no `{source.split}` split; give the folder of the one to use as --images"
            )
    if len(keys := list(dict.fromkeys(splits.values()))) > 1:
        logger.warning(f"{path}: read {', '.join(keys)} together; for one split, give its own folder as --images")
    pairs = [pair for folder in splits for pair in (_listed(folder) if folder.is_file() else _paired(folder))]
    return _read(replace(source, images=source.images or home), list(dict.fromkeys(pairs)), names)


Pair = tuple[Path | None, Path]  # a label file, and its image with or without a suffix


def _paired(images: Path) -> list[Pair]:
    """The label files for a folder of images. An image that has none is background."""
    labels = _swapped(images, "images", "labels")
    if not labels.is_dir():
        raise OdtkError(f"{labels}: no such folder, though YOLO keeps the labels for {images} there")
    if labels == images and not walk(labels, (".txt",), deep=False):  # spares a search of some unrelated tree
        raise OdtkError(f"{images}: no label files in it, and no folder called images in its path")
    files = {name[:-4]: labels / name for name in walk(labels, (".txt",)) if name.lower() != "classes.txt"}
    pictures = walk(images) if images.is_dir() else []
    owners = {rows[0]: stem for stem, rows in zip(files, match_names(files, pictures), strict=True) if len(rows) == 1}
    pairs: list[Pair] = [(files.pop(owners.get(row, ""), None), images / name) for row, name in enumerate(pictures)]
    return pairs + [(file, images / stem) for stem, file in files.items()]


def _listed(listing: Path) -> list[Pair]:
    """The same for a text file that lists images."""
    names = [line.strip() for line in read_text(listing).splitlines() if line.strip()]
    pairs: list[Pair] = []
    for name, paths in zip(names, find_images(names, listing.parent), strict=True):
        if len(paths) != 1:
            raise OdtkError(f"{listing}: image {name!r} is missing")
        file = _swapped(paths[0], "images", "labels").with_suffix(".txt")
        pairs.append((file if file.is_file() else None, paths[0]))
    return pairs


def read(source: Source, files: Sequence[Path]) -> LabelSet:
    """Label files named without their YAML file."""
    pairs: list[Pair] = [(file, _swapped(file.absolute(), "labels", "images").with_suffix("")) for file in files]
    own = _swapped(source.path.absolute(), "labels", "images")
    if own != source.path.absolute() and own.is_dir() and (source.images or own).resolve() == own.resolve():
        source, pairs = replace(source, images=own), _paired(own)
    return _read(source, pairs, _names_near(source.path))


def _sizes(source: Source, pairs: Sequence[Pair]) -> list[tuple[str, int, int]]:
    """Each image's name, width and height."""
    wanted = [str(image) for _, image in pairs]
    if source.truth is not None and all(each.width for each in source.truth.images):
        known = source.truth.images
        matches = match_names(wanted, [each.file_name for each in known])
        sizes = [[(known[i].file_name, known[i].width, known[i].height) for i in rows] for rows in matches]
    else:
        sizes = [[(str(path), *image_size(path)) for path in options] for options in source.find(wanted)]
    for (file, image), options in zip(pairs, sizes, strict=True):
        if len(options) != 1:
            fault = "could be several files" if options else "is missing; give its folder as --images"
            name = without_suffix(image.name)
            raise OdtkError(f"{file or image}: YOLO's coordinates need the image's size, and {name!r} {fault}")
    return [options[0] for options in sizes]


def _read(source: Source, pairs: Sequence[Pair], names: dict[int, str]) -> LabelSet:
    if source.images is not None:
        source = replace(source, images=source.images.absolute())
    found = Collector(source)
    highest = max(names, default=-1)
    for (file, _), (image, width, height) in zip(pairs, _sizes(source, pairs), strict=True):
        found.image(f"{file}: line {{}}", image, size=(width, height))
        for number, line in lines(file) if file else ():
            try:
                label, *values = map(float, line.replace(",", " ").split())
                score = values.pop() if len(values) % 2 else np.nan
                if len(values) < 4:
                    raise OdtkError(f"expected a class and 4, 8 or more coordinates, not {line[:80]!r}")
                if not (label in names if names else label.is_integer() and 0 <= label < _MAX_CLASSES):
                    raise OdtkError(f"unknown class {label:g}" + (f"; `names` has {len(names)}" if names else ""))
                if max(values) > 4 or min(values) < -3:
                    raise OdtkError(
                        "YOLO's coordinates are shares of the image's size, but these are far outside 0 to 1"
                    )
                if (score < 0 or score > 1) or (source.truth is None and len(values) == 4 and not np.isnan(score)):
                    raise OdtkError("the last number is no score, and if it is an angle nothing says how it turns")
            except ValueError as error:
                raise found.fault(number, error) from None
            highest = max(highest, int(label))
            tag = Tag(str(int(label)), number, score=score)
            values[::2], values[1::2] = [x * width for x in values[::2]], [y * height for y in values[1::2]]
            if len(values) == 8:
                found.quad(tag, values)
            elif len(values) == 4:
                x, y, w, h = values
                found.upright(tag, x - w / 2, y - h / 2, x + w / 2, y + h / 2)
            else:
                found.outline(tag, np.reshape(values, (-1, 2)))
    labels = found.finish([str(each) for each in range(highest + 1)], first_id=0)
    return replace(labels, categories=[Category(c.id, names.get(c.id) or c.name) for c in labels.categories])


def settings_file(path: Path) -> Path:
    """The YAML file to write, given it or its folder."""
    return path if path.suffix.lower() in (".yaml", ".yml") else path / "data.yaml"


def write(labels: LabelSet, path: Path) -> None:
    """Write the YAML file, and the folder `labels` beside it."""
    import yaml

    path = settings_file(path)
    if lacking := [each.file_name for each in labels.images if not (each.width and each.height)]:
        raise OdtkError(f"{labels.source}: YOLO's coordinates need the size of {lacking[0]!r}; give --images")
    if labels.crowd.any():
        logger.warning(f"YOLO has no crowd regions: left out {labels.crowd.sum():,}")
        labels = labels.select(~labels.crowd)
    if labels.ignore.any():
        logger.warning(f"YOLO has no ignore flag: {labels.ignore.sum():,} flagged objects are written as ordinary ones")
    sizes = np.array([(each.width, each.height) for each in labels.images]).reshape(-1, 2)
    corners = corners_of(labels.boxes, labels.quads) / sizes[labels.image_index, None]
    if outside := int((np.abs(corners - 0.5) > 0.51).any((1, 2)).sum()):
        logger.warning(f"{outside:,} boxes reach outside their image and are written so; Ultralytics skips such images")
    shapes = corners if labels.rotated else labels.boxes[:, :4] / np.tile(sizes[labels.image_index], 2)
    text = [f"{label} {shape}\n" for label, shape in zip(labels.labels.tolist(), output.spaced(shapes, 8), strict=True)]
    files = {f"labels/{stem}.txt": body for stem, body in output.text_by_image(labels, text)}
    names = yaml.safe_dump({"names": dict(enumerate(each.name for each in labels.categories))}, allow_unicode=True)
    files[path.name] = (
        f"train: images  # put the images here\nval: images  # change this to a split of its own\n{names}"
    )
    output.write_folder(path.parent, files, "labels/")
