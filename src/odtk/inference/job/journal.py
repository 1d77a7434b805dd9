"""Results saved as they are found, so that a stopped job can resume."""

from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from odtk._utils.atomic import PathLike, writing
from odtk.detections import Detections
from odtk.images import Window, portable_name


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    image: str
    stamp: str  # of the model, the settings and the image file; a line with another stamp is stale
    boxes: list[tuple[float, float, float, float, float]]
    scores: list[float]
    labels: list[int]
    tile: Window | None = None  # set for one tile of a large scene, whose boxes are in the network's pixels


def journal_folder(output: Path) -> Path:
    return output.absolute().with_name(f"{output.absolute().name}.partial")


def delete_journal(folder: Path) -> None:
    for path in _journal_files(folder):
        path.unlink(missing_ok=True)
    with suppress(OSError):  # it holds other files, or was never made
        folder.rmdir()


def _journal_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.jsonl") if path.stem.isdecimal())


def file_stamp(path: PathLike) -> str:
    """A string that changes when the file does."""
    try:
        status = Path(path).stat()
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"


class Journal:
    """Each process appends JSON lines to a file of its own, and starts by reading those of all processes."""

    def __init__(self, folder: Path, job_stamp: str, rank: int = 0) -> None:
        self._job_stamp, self._path = job_stamp, folder / f"{rank}.jsonl"
        self._earlier: dict[tuple[str, str, Window | None], Detections] = {}
        for path in _journal_files(folder):
            with path.open("rb") as file:
                for text in file:
                    self._load(text)

    def get(self, image: PathLike, tile: Window | None = None) -> Detections | None:
        """What an earlier run found in an image, or in one tile of it."""
        return self._earlier.get((*self._key(image), tile)) if self._earlier else None

    def add(self, image: PathLike, found: Detections, tile: Window | None = None) -> None:
        line = _Line(*self._key(image), found.boxes.tolist(), found.scores.tolist(), found.labels.tolist(), tile)
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(line))  # the newline ends any line that a kill cut off

    def _load(self, text: bytes) -> None:
        try:
            line = msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, UnicodeDecodeError):  # a line that a kill cut off
            return
        if len(line.boxes) == len(line.scores) == len(line.labels):
            self._earlier[line.image, line.stamp, line.tile] = Detections(
                np.reshape(line.boxes, (-1, 5)), np.array(line.scores, np.float32), np.array(line.labels, np.int64)
            )

    def _key(self, image: PathLike) -> tuple[str, str]:
        return portable_name(str(Path(image).absolute())), f"{self._job_stamp}-{file_stamp(image)}"
