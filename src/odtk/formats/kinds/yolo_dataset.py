"""A YOLO data set's YAML file, which names the classes and lists the images of each split."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from odtk.errors import OdtkError, option
from odtk.formats.collector import Collector
from odtk.formats.format import Format, Preview
from odtk.formats.kinds import dota
from odtk.formats.kinds.yolo import YAML_SUFFIXES, Pair, Schema, pair_folders, read_pairs, read_yaml, swap_folder
from odtk.formats.match import match_names
from odtk.formats.source import LabelSource, split_named
from odtk.formats.text import read_text
from odtk.images import find_images
from odtk.images.folders import walk
from odtk.images.names import without_suffix
from odtk.labels import LabelSet
from odtk.spec import Category

logger = logging.getLogger(__name__)

_DOTA_FOLDER = "labelTxt"  # where Roboflow's "YOLOv5 OBB" export keeps its labels, which are in DOTA's format
_NOT_SPLITS = ("path", "names", "download")


def recognise(file: Preview) -> bool:
    return file.suffix in YAML_SUFFIXES and "names" in read_yaml(file.path)


def _tails(home: Path, entry: str) -> list[Path]:
    """A path below `home`, and the same without more and more of its start, which is often another machine's."""
    parts = entry.replace("\\", "/").split("/")
    return [home.joinpath(*parts[start:]) for start in range(len(parts)) if any(parts[start:])]


def _locate(home: Path, root: str, entry: str) -> Path | None:
    """Where a split lies. Roboflow writes ../train for ./train."""
    options = [home / root / entry, *_tails(home, entry)]
    options.sort(key=lambda each: ".." in each.parts[len(home.parts) :] and entry.startswith(".."))
    for each in options:
        if any(os.path.exists(swap_folder(each, "images", name)) for name in ("labels", _DOTA_FOLDER)):  # noqa: PTH110
            return each
        if os.path.exists(each):  # noqa: PTH110 (unlike Path.exists on Python 3.12, it never raises)
            return each
    return None


def _is_split(key: str, entries: list[object]) -> bool:
    """CVAT and FiftyOne name splits as the user did, so any key counts that leads to a list or a folder of images."""
    if key.lower() in ("train", "training") or split_named(key) != "train":
        return True
    paths = [each.lower() for each in entries if isinstance(each, str)]
    return key not in _NOT_SPLITS and any(each.endswith(".txt") or "images" in each for each in paths)


def _find_splits(path: Path, images: Path | None) -> tuple[dict[Path, str], list[str]]:
    """Which split each folder is (only those inside `images`, if any are), and a note on each that is missing."""
    settings, home, missing = read_yaml(path), path.absolute().parent, []
    root = settings["path"] if isinstance(settings.get("path"), str) else ""
    found: dict[Path, str] = {}
    for key in sorted(settings, key=lambda key: ("train", "val", "test").index(split_named(key))):
        entries = settings[key] if isinstance(settings[key], list) else [settings[key]]
        for entry in entries if _is_split(key, entries) else ():
            if not isinstance(entry, str):
                raise OdtkError(f"{path}: `{key}` must be a path or a list of paths")
            if entry in ("", "null", "~"):
                continue
            if (folder := _locate(home, root, entry)) is None:
                missing.append(f"{path}: left out `{key}`, since {entry!r} is not there")
            else:
                found.setdefault(folder, split_named(key))
    if images is not None:
        given = images.resolve()
        found = {folder: key for folder, key in found.items() if folder.resolve().is_relative_to(given)} or found
    return found, missing


def splits(path: Path, images: Path | None) -> set[str]:
    return set(_find_splits(path, images)[0].values())


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    """Every split that the file names or, where the image folder or `source.split` picks some, only those."""
    [path] = files
    schema = Schema.read(path)
    folders, missing = _find_splits(path, source.images)
    if not folders:
        raise OdtkError(f"{path}: none of the folders in `train`, `val` and `test` is there")
    for message in missing:
        logger.warning(message)
    if source.split is not None and len(set(folders.values())) > 1:
        folders = {folder: key for folder, key in folders.items() if key == source.split}
        if not folders:
            raise OdtkError(
                f"{path}: there is no `{source.split}` split; give the folder of the one to use as {option('images')}"
            )
    if len(keys := list(dict.fromkeys(folders.values()))) > 1:
        logger.info(f"{path}: read {', '.join(keys)} together; for one split, give its folder as {option('images')}")
    source = replace(source, images=(source.images or path.parent).absolute())
    pairs = list(dict.fromkeys(pair for each in folders for pair in (_listed if each.is_file() else _paired)(each)))
    if any(each.labels and _DOTA_FOLDER in each.labels.parts for each in pairs):
        return _read_dota(source, pairs, schema)
    return read_pairs(source, pairs, schema)


def _paired(images: Path) -> list[Pair]:
    """The label files for a folder of images."""
    options = [swap_folder(images, "images", name) for name in ("labels", _DOTA_FOLDER)]
    if (labels := next(filter(Path.is_dir, options), None)) is None:
        raise OdtkError(f"{options[0]}: no such folder, though YOLO keeps the labels for {images} there")
    if labels == images and not walk(labels, (".txt",), deep=False):  # spares a search of some unrelated tree
        raise OdtkError(f"{images}: no label files in it, and no folder called images in its path")
    return pair_folders(images, labels)


def _listed(listing: Path) -> list[Pair]:
    """The same for a text file that lists images. CVAT writes one even where it exports no images."""
    names = [line.strip() for line in read_text(listing).splitlines() if line.strip()]
    pairs = []
    for name, paths in zip(names, find_images(names, listing.parent), strict=True):
        images = paths if len(paths) == 1 else _tails(listing.parent, name)
        files = [Path(without_suffix(str(swap_folder(each, "images", "labels"))) + ".txt") for each in images]
        pairs.append(Pair(next(filter(os.path.isfile, files), None), images[0] if images else listing.parent))
    if pairs and not any(each.labels for each in pairs) and not (listing.parent / "labels").is_dir():
        raise OdtkError(f"{listing}: none of the images that it lists has a label file in a folder called labels")
    return pairs


def _read_dota(source: LabelSource, pairs: Sequence[Pair], schema: Schema) -> LabelSet:
    found = Collector(source)
    for file, image in pairs:
        found.image(f"{file}: line {{}}", str(image))
        if file:
            dota.add_objects(found, file)
    labels = found.finish()
    # The files spell "small car" as "small-car". Classes that the YAML file lacks follow its own.
    categories = [Category(*each) for each in sorted(schema.names.items())]
    used = [each.name for each in labels.categories]
    indices = []
    for name, index in zip(used, match_names(used, [each.name for each in categories]), strict=True):
        if index is None:
            categories.append(Category(categories[-1].id + 1, name))
        indices.append(len(categories) - 1 if index is None else index)
    return replace(labels, categories=categories, labels=np.array(indices, np.int64)[labels.labels])


YOLO_DATASET = Format(
    "yolo-yaml", "YOLO", YAML_SUFFIXES, recognise, read, single_file=True, splits=splits, indexes=("yolo", "dota")
)
