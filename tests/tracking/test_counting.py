import numpy as np
import pytest

from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.tracking import Tally, Tracks


def counted(*paths, lines=(), zones=()):
    """Each path is one track's centres; the first is a car and the rest are vans."""
    tally, rows = Tally(lines, zones), np.arange(len(paths))
    for frame, centres in enumerate(zip(*paths, strict=True)):
        boxes = np.array([(x, y, 40, 16, 0) for x, y in centres], float)
        objects = Detections(boxes, np.ones(len(rows)), np.minimum(rows, 1), ("car", "van"))
        tally.update(Tracks(frame, rows + 1, objects, rows >= 0))
    return tally


@pytest.mark.parametrize("line", [(50, 0, 50, 100), (50, 100, 50, 0), (45, 0, 55, 100)])
@pytest.mark.parametrize(
    ("xs", "right", "left"),
    [
        ([0, 99], 1, 0),
        ([30, 40, 50, 50, 60], 1, 0),
        ([70, 30, 70, 30], 1, 2),
        ([49, 51, 48, 52, 49, 51], 0, 0),  # parked on the line
        ([20, 40, 51, 49, 51, 49, 51, 70], 1, 0),  # waits on the line, then drives on
        ([20, 48, 20], 0, 0),
    ],
)
def test_crossings_count_each_way_whichever_end_is_first(line, xs, right, left):
    crossings = counted([(x, 50) for x in xs], lines=[line]).lines[0].crossings
    assert (len(crossings["right"]), len(crossings["left"])) == (right, left)


@pytest.mark.parametrize("line", [(0, 50, 100, 50), (100, 50, 0, 50)])
def test_passing_beside_a_line_does_not_count(line):
    around = [(50, 0), (150, 0), (150, 90), (50, 90)]
    tally = counted([(50, 0), (50, 30), (50, 60), (50, 90)], around, around[::-1], lines=[line])
    assert tally.as_dict()["lines"] == [{"down": {"car": 1}, "up": {}}]


def test_a_zone_counts_each_visitor_once():
    triangle, rectangle = [(0, 0), (100, 0), (0, 100)], (100, 100, 0, 0)
    tally = counted([(10, 10), (200, 10), (10, 10)], [(90, 90)] * 3, zones=[triangle, rectangle])
    assert tally.as_dict()["zones"] == [
        {"visitors": {"car": 1}, "peak": 1},
        {"visitors": {"car": 1, "van": 1}, "peak": 2},
    ]
    assert tally.table().splitlines()[:2] == ["Tracks: 2 (car 1, van 1)", "Zone 1: 1 (car 1), at most 1 at once"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"lines": [(1, 2, 3)]}, "four numbers"),
        ({"lines": [(1, 2, 3, np.nan)]}, "four numbers"),
        ({"lines": [(1, 2, 1, 2)]}, "different ends"),
        ({"zones": [(1, 2, 3, 4, 5)]}, "corners"),
        ({"zones": [(0, 0, 9, 9, 9, 0, 0, 9)]}, "crosses itself"),
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(OdtkError, match=message):
        Tally(**shapes)
