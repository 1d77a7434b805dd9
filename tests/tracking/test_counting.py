import numpy as np
import pytest

from benchmarks.tracking import LINE_X, follow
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


def crossings_of(frames):
    """Each frame maps track ids to centres. The line is at x = 50."""
    tally = Tally([(50, 0, 50, 100)])
    for frame, centres in enumerate(frames):
        boxes, ids = np.reshape([(*each, 40, 16, 0.0) for each in centres.values()], (-1, 5)), np.array([*centres], int)
        tally.update(Tracks(frame, ids, Detections(boxes, np.ones(len(ids)), 0 * ids), ids > 0))
    return tally.lines[0].crossings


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
        ([46.5, 54], 0, 0),  # just under half its width of 16
        ([46, 54.5], 1, 0),
        ([20, 51, 57, 48], 1, 1),  # measured from the farthest point that it reached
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


@pytest.mark.parametrize(("y", "count"), [(-1, 0), (1, 1), (99, 1), (101, 0)])
def test_a_slanting_step_counts_by_where_it_meets_the_line(y, count):
    tally = counted([(40, y - 20), (80, y + 60)], lines=[(50, 0, 50, 100)])
    assert len(tally.lines[0].crossings["right"]) == count


def test_a_predicted_box_does_not_cross_a_line():
    tally = Tally([(50, 0, 50, 100)])
    for frame, x in enumerate((20, 40, 60, 45)):
        objects = Detections(np.array([(x, 50, 40, 16, 0.0)]), np.ones(1), np.zeros(1, int))
        tally.update(Tracks(frame, np.array([1]), objects, np.array([x != 60])))
    assert tally.lines[0].crossings == {"right": [], "left": []}


@pytest.mark.parametrize("frames_standing", [0, 12])
def test_a_car_that_stands_hidden_on_the_line_for_longer_than_the_patience_counts_once(frames_standing):
    approach, departure = np.arange(-24, 0, 3), np.arange(0, 24, 3)
    path = [*approach, *[0] * frames_standing, *[None] * 39, *[0] * 4, *departure]
    for seed in range(10):
        rng = np.random.default_rng(seed)
        boxes = [[] if x is None else [rng.normal((LINE_X + x, 50, 40, 18, 0), (1, 1, 1, 0.7, 0.04))] for x in path]
        found = [Detections(np.reshape(each, (-1, 5)), np.ones(len(each)), np.zeros(len(each), int)) for each in boxes]
        counts = follow(found)[1].as_dict()
        assert (counts["tracks"], counts["lines"]) == ({"0": 2}, [{"right": {"0": 1}, "left": {}}])


@pytest.mark.parametrize(
    "frames",
    [
        [{1: (30, 50)}, {1: (51, 50)}, {}, {2: (49, 70)}, {2: (70, 70)}],  # in the next lane
        [{1: (30, 50)}, {1: (51, 50)}, {1: (51, 50), 2: (49, 52)}, {2: (70, 52)}],  # while the first is in view
        [{1: (44, 50)}, {1: (56, 50)}, {}, {2: (44, 50)}, {2: (56, 50)}],  # through a narrow window
    ],
)
def test_another_object_that_appears_at_the_line_counts_for_itself(frames):
    assert crossings_of(frames) == {"right": [1, 2], "left": []}


def test_only_one_track_continues_one_that_vanished():
    frames = [{1: (30, 50)}, {1: (51, 50)}, {}, {2: (49, 50)}, {2: (70, 50)}, {3: (49, 50)}, {3: (70, 50)}]
    assert crossings_of(frames) == {"right": [1, 3], "left": []}


def test_a_zone_counts_each_visitor_once():
    triangle, rectangle = [(0, 0), (100, 0), (0, 100)], (100, 100, 0, 0)
    tally = counted([(10, 10), (200, 10), (10, 10)], [(90, 90)] * 3, zones=[triangle, rectangle])
    assert tally.as_dict()["zones"] == [
        {"visitors": {"car": 1}, "peak": 1},
        {"visitors": {"car": 1, "van": 1}, "peak": 2},
    ]
    [zone] = counted([(10, 10), (200, 10)], zones=[triangle]).zones
    assert (zone.inside, zone.peak) == (0, 1)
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
