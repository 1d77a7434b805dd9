"""Counting tracks: all of them, those in a zone, and those that cross a line. An object is where its centre is."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from odtk.errors import OdtkError
from odtk.tracking.tracker import Tracks

type Points = Sequence[float] | Sequence[Sequence[float]] | np.ndarray  # x, y, x, y, ... or a list of (x, y)

# An object has crossed a line once it is past it and has moved this ratio of its own width since it was on the other
# side. Detection noise is smaller, so an object that stands on the line is not counted again and again.
_HYSTERESIS = 0.5
_MAX_ON_LINE = 10_000  # tracks that a line remembers as last seen on it, which bounds the search for each new track


def _as_points(values: Points, kind: str, expected: str, max_points: float = math.inf) -> np.ndarray:
    flat = np.asarray(values, float).ravel()
    if len(flat) % 2 or not 2 <= len(flat) // 2 <= max_points or not np.isfinite(flat).all():
        raise OdtkError(f"a {kind} needs {expected}, not {flat.tolist()}")
    return flat.reshape(-1, 2)


class Zone:
    """A polygon, or an axis-aligned rectangle given by two opposite corners."""

    def __init__(self, points: Points) -> None:
        self.points = _as_points(points, "zone", "the x and y of two opposite corners, or of three or more")
        if len(self.points) == 2:
            (x1, y1), (x2, y2) = self.points
            self.points = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        self._polygon = shapely.Polygon(self.points)
        if not self._polygon.is_valid:
            raise OdtkError(f"the zone {self.points.tolist()} is flat or crosses itself; give its corners in order")
        shapely.prepare(self._polygon)
        self.visitors: set[int] = set()  # the id of every track that has been inside
        self.inside = 0  # how many are inside in the latest frame
        self.peak = 0  # the most that have been inside at once

    def update(self, tracks: Tracks) -> None:
        ids = tracks.ids[shapely.intersects_xy(self._polygon, tracks.objects.boxes[:, :2])]
        self.visitors.update(ids.tolist())
        self.inside, self.peak = len(ids), max(self.peak, len(ids))


class _LinePosition(NamedTuple):
    """Where a track was last detected, in pixels, relative to a line."""

    along: float  # from the line's first end toward its second
    across: float  # the signed distance from the line, positive to its right or below it
    farthest: float  # the greatest `across` on the side that the track counts as being on
    between_ends: bool  # when it last changed sides, it passed between the line's ends


class Line:
    """A segment that counts crossings each way: right and left if it is nearer vertical, otherwise down and up."""

    def __init__(self, points: Points) -> None:
        self.points = _as_points(points, "line", "four numbers, x1,y1,x2,y2", max_points=2)
        dx, dy = span = self.points[1] - self.points[0]
        if not span.any():
            raise OdtkError(f"the line {self.points.tolist()} needs two different ends")
        vertical = abs(dy) > abs(dx)
        normal = np.array([dy, -dx]) * np.sign(dy if vertical else -dx)
        self._length = math.hypot(dx, dy)
        self._axes = np.column_stack([span, normal]) / self._length
        self.directions = ("right", "left") if vertical else ("down", "up")
        self.crossings: dict[str, list[int]] = {direction: [] for direction in self.directions}  # track ids
        self._positions: dict[int, _LinePosition] = {}
        self._on_line: dict[int, _LinePosition] = {}  # those of `_positions` that are at the line, oldest first

    def update(self, tracks: Tracks) -> None:
        boxes = tracks.objects.boxes[tracks.detected]  # a predicted box may overshoot
        centres = ((boxes[:, :2] - self.points[0]) @ self._axes).tolist()
        margins = (_HYSTERESIS * boxes[:, 2:4].min(1)).tolist()
        for track, (along, across), margin in zip(tracks.ids[tracks.detected].tolist(), centres, margins, strict=True):
            before = self._positions.get(track) or self._starting_position(along, across, margin, tracks)
            last_along, last_across, farthest, between_ends = before
            if (across > 0) != (last_across > 0):
                crossed_at = last_along + (along - last_along) * last_across / (last_across - across)
                between_ends = 0 <= crossed_at <= self._length
            if (across > 0) == (farthest > 0):
                if abs(across) > abs(farthest):
                    farthest = across
            elif abs(across - farthest) > margin:
                farthest = across
                if between_ends:
                    self.crossings[self.directions[0 if across > 0 else 1]].append(track)
            position = self._positions[track] = _LinePosition(along, across, farthest, between_ends)
            self._on_line.pop(track, None)
            if abs(across) <= 2 * margin:
                self._on_line[track] = position
        while len(self._on_line) > _MAX_ON_LINE:
            del self._on_line[next(iter(self._on_line))]

    def _starting_position(self, along: float, across: float, margin: float, tracks: Tracks) -> _LinePosition:
        """The history of a new track: none, unless it begins where another track vanished on the line.

        That is one object, which stood hidden for longer than the tracker's patience. Noise decides which side it
        reappears on, so without its history it would be counted twice, or not at all.
        """
        if abs(across) <= 2 * margin:
            for track, last in reversed(self._on_line.items()):
                if math.hypot(along - last.along, across - last.across) <= margin and track not in tracks.ids:
                    return self._on_line.pop(track)
        return _LinePosition(along, across, across, False)


class Tally:
    """Counts by class, in all and for each line and zone. A track counts under the class that it ends with."""

    def __init__(self, lines: Iterable[Points] = (), zones: Iterable[Points] = ()) -> None:
        self.lines, self.zones = [Line(each) for each in lines], [Zone(each) for each in zones]
        self._labels: dict[int, int] = {}
        self._names: tuple[str, ...] = ()

    def update(self, tracks: Tracks) -> None:
        self._labels.update(zip(tracks.ids.tolist(), tracks.objects.labels.tolist(), strict=True))
        self._names = tracks.objects.names or self._names
        for line in self.lines:
            line.update(tracks)
        for zone in self.zones:
            zone.update(tracks)

    def _by_class(self, ids: Iterable[int]) -> dict[str, int]:
        labels = sorted(self._labels[each] for each in ids)
        return dict(Counter(self._names[label] if self._names else str(label) for label in labels))

    def as_dict(self) -> dict[str, Any]:
        """Every count so far, each as {class name: number}."""
        return {
            "tracks": self._by_class(self._labels),
            "lines": [
                {direction: self._by_class(ids) for direction, ids in line.crossings.items()} for line in self.lines
            ],
            "zones": [{"visitors": self._by_class(zone.visitors), "peak": zone.peak} for zone in self.zones],
        }

    def table(self) -> str:
        """Every count so far as text, with one count on each line."""
        rows: list[tuple[str, Iterable[int], str]] = [("Tracks", self._labels, "")]
        for number, line in enumerate(self.lines, 1):
            rows += [(f"Line {number}, going {direction}", ids, "") for direction, ids in line.crossings.items()]
        for number, zone in enumerate(self.zones, 1):
            rows.append((f"Zone {number}", zone.visitors, f", at most {zone.peak} at once"))
        text = []
        for title, ids, remark in rows:
            counts = self._by_class(ids)
            classes = ", ".join(f"{name} {count}" for name, count in counts.items())
            text.append(f"{title}: {sum(counts.values())}{f' ({classes})' if counts else ''}{remark}")
        return "\n".join(text)
