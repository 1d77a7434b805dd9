"""What the writers of one text file an image share."""

import logging
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from odtk._utils.atomic import writing
from odtk.errors import OdtkError
from odtk.images.folders import walk, without_suffix
from odtk.labels import ImageInfo, LabelSet

logger = logging.getLogger(__name__)

_UNSAFE = dict.fromkeys([*range(32), *map(ord, '<>:"|?*\x85\u2028\u2029')], "_")


def safe_name(name: str) -> str:
    """One part of a path, which can neither lead elsewhere nor be hidden."""
    name = name.translate(_UNSAFE).replace("/", "_").replace("\\", "_")
    return f"_{name}" if name[:1] in ("", ".") else name


def stems(images: Sequence[ImageInfo]) -> list[str]:
    """A relative name for each image's label file: the image's own, with its folders only where names repeat."""
    paths = [without_suffix(each.file_name).replace("\\", "/").split("/") for each in images]
    names = [safe_name(parts[-1]) for parts in paths]
    if len({name.casefold() for name in names}) < len(names):
        names = ["/".join(safe_name(part) for part in parts if part.strip(".")) or "_" for parts in paths]
    counts = Counter(name.casefold() for name in names)
    if clash := [each.file_name for each, name in zip(images, names, strict=True) if counts[name.casefold()] > 1]:
        raise OdtkError(f"images {clash[0]!r} and {clash[1]!r} would share one label file; rename one, or write COCO")
    return names


def text_by_image(labels: LabelSet, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each image's stem, with the lines of its objects."""
    for image, stem in enumerate(stems(labels.images)):
        yield stem, "".join([lines[row] for row in labels.rows_of(image).tolist()])


def spaced(rows: np.ndarray, digits: int) -> list[str]:
    """Each row of numbers, or of corners, as text with spaces between."""
    rows = rows.reshape(len(rows), -1) if len(rows) else rows
    return [" ".join([f"%.{digits}f"] * len(row)) % tuple(row) for row in rows.tolist()]


def write_folder(folder: Path, files: Mapping[str, str], below: str = "") -> None:
    """Write every file aside first, so that a full disk leaves the folder as it was. Labels lie in `below`."""
    scratch = folder / f".{uuid.uuid4().hex[:8]}.part"
    inner = {Path(name).parent for name in files} | {Path(below)}
    with writing(folder):
        for each in inner:
            if not (folder / each).resolve().is_relative_to(folder.resolve()):
                raise OdtkError(f"{folder / each}: is a link that leads out of {folder}")
        try:
            scratch.mkdir(parents=True)
            for number, text in enumerate(files.values()):
                (scratch / str(number)).write_bytes(text.encode())
            for each in inner:
                (folder / each).mkdir(parents=True, exist_ok=True)
            for number, name in enumerate(files):
                os.replace(f"{scratch}/{number}", f"{folder}/{name}")  # noqa: PTH105
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    if older := [name for name in walk(folder / below, (".txt",)) if below + name not in files]:
        logger.warning(
            f"{folder / below}: also holds {len(older):,} older text files, such as {older[0]}, left as they were"
        )
