"""The CSV table of tracks, with one row for each object in each frame."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

from odtk.formats import escape_cell
from odtk.tracking.tracker import Tracks

COLUMNS = ("frame", "time", "id", "class", "score", "cx", "cy", "w", "h", "theta", "detected")


def is_track_table(path: Path) -> bool:
    """Whether the file starts as a `TableWriter` starts it."""
    header = ",".join(COLUMNS).encode()
    with path.open("rb") as file:
        return file.read(len(header) + 1) in (header + b"\r", header + b"\n")


def _rows(tracks: Tracks, time: float) -> Iterator[tuple[object, ...]]:
    objects = tracks.objects
    columns = (each.tolist() for each in (tracks.ids, objects.labels, objects.scores, objects.boxes, tracks.detected))
    for track, label, score, (*pixels, theta), detected in zip(*columns, strict=True):
        name = escape_cell(objects.names[label]) if objects.names else label
        numbers = f"{score:.3f}", *(f"{value:.2f}" for value in pixels), f"{theta:.4f}"
        yield tracks.frame, f"{time:.3f}", track, name, *numbers, int(detected)


class TableWriter:
    """Flushes each frame as it comes. A closed table never ends within a frame, even if the disk filled up."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("w", newline="", encoding="utf-8")
        self._csv = csv.writer(self._file)
        self._csv.writerow(COLUMNS)
        self._complete_bytes = 0

    def write(self, tracks: Tracks, time: float) -> None:
        self._csv.writerows(_rows(tracks, time))
        self._file.flush()
        self._complete_bytes = self._file.tell()

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            os.truncate(self._path, self._complete_bytes)
