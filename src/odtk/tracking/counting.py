"""Counting tracks: all of them, those in a zone, and those that cross a line. An object is where its centre is."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from odtk.errors import OdtkError
from odtk.tracking.tracker import Tracks

Points = Sequence[float] | Sequence[Sequence[float]] | np.ndarray  # x, y, x, y, ... or a list of (x, y)


def _points(values: Points, kind: str, need: str, counts: range) -> np.ndarray:
    flat = np.asarray(values, float).ravel()
    if len(flat) not in counts or not np.isfinite(flat).all():
        raise OdtkError(f"a {kind} needs {need}, not {flat.tolist()}")
    return flat.reshape(-1, 2)


class Zone:
    """A polygon, or an upright rectangle given by two opposite corners."""

    def __init__(self, points: Points) -> None:
        self.points = _points(
            points, "zone", "the x and y of two opposite corners, or of three or more", range(4, 2**31, 2)
        )
        if len(self.points) == 2:
            self.points = self.points.ravel()[[[0, 1], [2, 1], [2, 3], [0, 3]]]
        self._polygon = shapely.Polygon(self.points)
        if not self._polygon.is_valid:
            raise OdtkError(f"the zone {self.points.tolist()} is flat or crosses itself; give its corners in order")
        shapely.prepare(self._polygon)
        self.visitors: set[int] = set()
        self.inside = self.peak = 0  # in the latest frame, and in the fullest

    def update(self, tracks: Tracks) -> None:
        ids = tracks.ids[shapely.intersects_xy(self._polygon, tracks.objects.boxes[:, :2])]
        self.visitors.update(ids.tolist())
        self.inside, self.peak = len(ids), max(self.peak, len(ids))


class _Passage(NamedTuple):
    along: float  # where the track last was: 0 at the line's first end, 1 at its second
    across: float  # and its signed distance from the line
    farthest: float  # its greatest signed distance on the side that it counts as being on
    through: bool  # it last changed sides between the line's ends


class Line:
    """A segment that counts crossings each way: right and left if it is nearer upright, else down and up.

    A crossing needs a movement of half the object's width, so one that stands on the line does not count by jitter.
    """

    def __init__(self, points: Points) -> None:
        self.points = _points(points, "line", "four numbers, x1,y1,x2,y2", range(4, 5))
        dx, dy = span = self.points[1] - self.points[0]
        if not span.any():
            raise OdtkError(f"the line {self.points.tolist()} needs two different ends")
        upright = abs(dy) > abs(dx)
        normal = np.array([dy, -dx]) * np.sign(dy if upright else -dx)
        self._axes = np.column_stack([span / (span @ span), normal / np.hypot(dx, dy)])
        self.directions = ("right", "left") if upright else ("down", "up")
        self.crossings: dict[str, list[int]] = {direction: [] for direction in self.directions}  # track ids
        self._passages: dict[int, _Passage] = {}

    def update(self, tracks: Tracks) -> None:
        boxes = tracks.objects.boxes[tracks.detected]  # a predicted box may overshoot
        places = ((boxes[:, :2] - self.points[0]) @ self._axes).tolist()
        steps = (boxes[:, 2:4].min(1) / 2).tolist()
        for track, (along, across), step in zip(tracks.ids[tracks.detected].tolist(), places, steps, strict=True):
            was_along, was_across, farthest, through = self._passages.get(track) or (along, across, across, False)
            if (across > 0) != (was_across > 0):
                through = 0 <= was_along + (along - was_along) * was_across / (was_across - across) <= 1
            if (across > 0) == (farthest > 0):
                farthest = max(across, farthest, key=abs)
            elif abs(across - farthest) > step:
                farthest = across
                if through:
                    self.crossings[self.directions[across <= 0]].append(track)
            self._passages[track] = _Passage(along, across, farthest, through)


class Tally:
    """Counts by class. Each track counts under the class that it ends with."""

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
            "lines": [{way: self._by_class(ids) for way, ids in line.crossings.items()} for line in self.lines],
            "zones": [{"visitors": self._by_class(zone.visitors), "peak": zone.peak} for zone in self.zones],
        }

    def table(self) -> str:
        """The same as text, one count a line."""
        rows: list[tuple[str, Iterable[int], str]] = [("Tracks", self._labels, "")]
        for number, line in enumerate(self.lines, 1):
            rows += [(f"Line {number}, going {way}", ids, "") for way, ids in line.crossings.items()]
        for number, zone in enumerate(self.zones, 1):
            rows.append((f"Zone {number}", zone.visitors, f", at most {zone.peak} at once"))
        text = []
        for title, ids, remark in rows:
            counts = self._by_class(ids)
            classes = ", ".join(f"{name} {count}" for name, count in counts.items())
            text.append(f"{title}: {sum(counts.values())}{f' ({classes})' if counts else ''}{remark}")
        return "\n".join(text)
