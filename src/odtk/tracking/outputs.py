"""The table of tracks and the annotated video. Both are written as the frames come, so a stop loses little."""

import csv
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import IO

import numpy as np

from odtk._utils.atomic import writing
from odtk.draw import add_caption, add_outlines, draw_boxes
from odtk.formats.table import shield
from odtk.tracking.counting import Tally
from odtk.tracking.tracker import Tracks
from odtk.tracking.video import Frame, VideoWriter

COLUMNS = ("frame", "time", "id", "class", "score", "cx", "cy", "w", "h", "theta", "detected")
_WHITE = (255, 255, 255)


def holds_tracks(table: Path) -> bool:
    """Whether a file is empty, or starts as the table of an earlier run does."""
    header = ",".join(COLUMNS).encode()
    with table.open("rb") as file:
        return file.read(len(header) + 1) in (header + b"\r", header + b"\n", b"")


def _rows(tracks: Tracks, time: float) -> Iterator[tuple]:
    objects = tracks.objects
    columns = (each.tolist() for each in (tracks.ids, objects.labels, objects.scores, objects.boxes, tracks.detected))
    for track, label, score, (*sizes, theta), detected in zip(*columns, strict=True):
        name = shield(objects.names[label]) if objects.names else label
        numbers = f"{score:.3f}", *(f"{size:.2f}" for size in sizes), f"{theta:.4f}"
        yield tracks.frame, f"{time:.3f}", track, name, *numbers, int(detected)


def annotated(rgb: np.ndarray, tracks: Tracks, tally: Tally) -> np.ndarray:
    """A copy of the frame with each track's box and id, and each line and zone with its count so far."""
    objects = tracks.objects
    picture = draw_boxes(rgb, objects.boxes, objects.labels, [str(each) for each in tracks.ids], objects.heading)
    for number, line in enumerate(tally.lines, 1):
        counts = ", ".join(f"{len(ids)} {way}" for way, ids in line.crossings.items())
        add_outlines(picture, line.points[None], _WHITE, closed=False)
        add_caption(picture, f"Line {number}: {counts}", line.points[0, 0], line.points[0, 1], _WHITE)
    for number, zone in enumerate(tally.zones, 1):
        counts = f"{zone.inside} now, {len(zone.visitors)} in all"
        add_outlines(picture, zone.points[None], _WHITE)
        add_caption(picture, f"Zone {number}: {counts}", zone.points[0, 0], zone.points[0, 1], _WHITE)
    return picture


def _close(output: IO[str] | VideoWriter, path: Path) -> None:
    with writing(path):
        output.close()


class Outputs(ExitStack):
    """Counts and writes each frame. No file is touched before the first, so a run that cannot start loses nothing."""

    def __init__(self, table: Path | None, video: Path | None, rate: Fraction, tally: Tally) -> None:
        super().__init__()
        self._table, self._video, self._rate, self._tally = table, video, rate, tally

    def _open(self, height: int, width: int) -> None:
        if self._video:
            with writing(self._video):
                self._video.parent.mkdir(parents=True, exist_ok=True)
                self._writer = VideoWriter(self._video, self._rate, height, width)
                self.callback(_close, self._writer, self._video)
        if self._table:
            with writing(self._table):
                self._table.parent.mkdir(parents=True, exist_ok=True)
                self._file = self._table.open("w", newline="", encoding="utf-8")
                self.callback(_close, self._file, self._table)
                csv.writer(self._file).writerow(COLUMNS)

    def write(self, frame: Frame, tracks: Tracks) -> None:
        if tracks.frame == 0:
            self._open(*frame.rgb.shape[:2])
        self._tally.update(tracks)
        if self._table:
            with writing(self._table):
                csv.writer(self._file).writerows(_rows(tracks, frame.time))
                self._file.flush()
        if self._video:
            with writing(self._video):
                self._writer.write(Frame(frame.time, annotated(frame.rgb, tracks, self._tally)))
