"""Opening every image of a labelled set once."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from odtk._utils.console import progress_bar
from odtk._utils.cpu import usable_cores
from odtk.detections import LabelSet
from odtk.errors import OdtkError
from odtk.images import find_images, image_size, read_image

MAX_DECODED = 200_000_000  # pixels; of a larger scene only the header is read


class Seen(NamedTuple):
    """What is known of one image's file."""

    path: Path | None = None
    size: tuple[int, int] = (0, 0)
    depth: str = ""  # such as "3 x uint8"
    digest: bytes = b""  # equal for equal pixels
    fault: str = ""


def survey(labels: LabelSet, folder: Path) -> list[Seen]:
    """One entry for each of the label set's images."""
    found = find_images([each.file_name for each in labels.images], folder)
    with ThreadPoolExecutor(min(8, usable_cores())) as pool, progress_bar() as bar:
        return list(bar.track(pool.map(_look, found), len(found), description="reading images"))


def _look(paths: list[Path]) -> Seen:
    if len(paths) != 1:
        return Seen(fault=f"could be {paths[0]} or {paths[1]}" if paths else "is not in the image folder")
    path = paths[0]
    try:
        size = image_size(path)
        if size[0] * size[1] > MAX_DECODED:
            return Seen(path, size, digest=os.fsencode(path.resolve()))
        pixels = read_image(path)
    except OdtkError as error:
        return Seen(path, fault=f"cannot be read: {error}")
    digest = hashlib.sha256(pixels.data).digest() + repr(pixels.shape).encode()
    return Seen(path, size, f"{pixels.shape[2]} x {pixels.dtype}", digest)
