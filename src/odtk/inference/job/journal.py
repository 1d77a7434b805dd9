"""Results written as they are found, so that a stopped job can carry on."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from odtk._utils.atomic import PathLike, writing
from odtk.detections import Detections
from odtk.inference.tiling import Window


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    image: str
    stamp: str  # of the job's settings and of the image file; a line with another is stale
    boxes: list[tuple[float, float, float, float, float]]
    scores: list[float]
    labels: list[int]
    tile: Window | None = None  # set for a part of a large scene, whose boxes are in the network's pixels


def folder_for(output: Path) -> Path:
    return output.absolute().with_name(f"{output.absolute().name}.partial")


def file_stamp(path: PathLike) -> str:
    """Changes when the file does."""
    try:
        status = Path(path).stat()
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"


class Journal:
    """One process appends to its own file of JSON lines, and reads those of all."""

    def __init__(self, folder: Path, settings: str, rank: int = 0) -> None:
        self.settings, self.path = settings, folder / f"{rank}.jsonl"
        self.known: dict[tuple[str, str, Window | None], Detections] = {}
        for path in sorted(folder.glob("*.jsonl")):
            with path.open("rb") as file:
                for text in file:
                    with suppress(ValueError, msgspec.DecodeError):  # a kill may cut a line off
                        line = msgspec.json.decode(text, type=_Line)
                        columns = np.array(line.scores, np.float32), np.array(line.labels, np.int64)
                        self.known[line.image, line.stamp, line.tile] = Detections(
                            np.reshape(line.boxes, (-1, 5)), *columns
                        )

    def _key(self, image: PathLike) -> tuple[str, str]:
        name = os.fsencode(Path(image).absolute()).decode(errors="backslashreplace")
        return name, f"{self.settings}-{file_stamp(image)}"

    def get(self, image: PathLike, tile: Window | None = None) -> Detections | None:
        return self.known.get((*self._key(image), tile)) if self.known else None

    def add(self, image: PathLike, found: Detections, tile: Window | None = None) -> None:
        line = _Line(*self._key(image), found.boxes.tolist(), found.scores.tolist(), found.labels.tolist(), tile)
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(line))  # a newline first ends a line that was cut off


def discard(folder: Path) -> None:
    for path in folder.glob("*.jsonl"):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
