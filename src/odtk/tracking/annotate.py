"""Drawing tracks and counts on a frame."""

import numpy as np

from odtk.draw import add_caption, add_outlines, draw_boxes
from odtk.tracking.counting import Tally
from odtk.tracking.tracker import Tracks

_WHITE = (255, 255, 255)


def annotate(rgb: np.ndarray, tracks: Tracks, tally: Tally) -> np.ndarray:
    """A copy of the frame with each track's box and id, and each line and zone with its count so far."""
    objects = tracks.objects
    picture = draw_boxes(rgb, objects.boxes, objects.labels, [str(each) for each in tracks.ids], objects.heading)
    for number, line in enumerate(tally.lines, 1):
        counts = ", ".join(f"{len(ids)} {direction}" for direction, ids in line.crossings.items())
        add_outlines(picture, line.points[None], _WHITE, closed=False)
        add_caption(picture, f"Line {number}: {counts}", line.points[0, 0], line.points[0, 1], _WHITE)
    for number, zone in enumerate(tally.zones, 1):
        counts = f"{zone.inside} now, {len(zone.visitors)} in all"
        add_outlines(picture, zone.points[None], _WHITE)
        add_caption(picture, f"Zone {number}: {counts}", zone.points[0, 0], zone.points[0, 1], _WHITE)
    return picture
