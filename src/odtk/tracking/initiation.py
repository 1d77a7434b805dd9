"""Track initiation for objects that move too far between frames for their boxes to overlap, as in a time-lapse.

Detections in four consecutive frames that look alike, and lie in a straight line at equal steps, are one object,
provided that none of them fits another such chain. Three are not enough: false positives often line up by chance.
"""

from collections.abc import Sequence

import numpy as np

from odtk.geometry import paired_iou

CHAIN_LENGTH = 4
STEP_TOLERANCE = 0.2  # a step may differ from the one before it by this ratio of its length
_MAX_STEP = 10  # in lengths of the object
_MIN_SHAPE_IOU = 0.5  # between an object's boxes in consecutive frames, when they are put on one centre
_MAX_DETECTIONS = 100  # in a frame. Among more, chains occur by chance
_MIN_ASPECT = 1.3  # a box that is squarer than this has no clear long axis
_MAX_DRIFT = np.radians(10)  # between the long axis and the movement of an object that moves lengthwise


def _look_alike(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    without_centre = (0, 0, 1, 1, 1)
    return paired_iou(a * without_centre, b * without_centre) >= _MIN_SHAPE_IOU


def _moves_lengthwise(boxes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    w, h, theta = boxes[:, 2:].T
    long_axis = np.where(w > h, theta, theta + np.pi / 2)
    is_long = np.maximum(w, h) > _MIN_ASPECT * np.minimum(w, h)
    return is_long & (np.abs(np.sin(np.angle(steps) - long_axis)) < np.sin(_MAX_DRIFT))


def _most_uses(chains: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each chain, the most times that one of its detections occurs in the counted chains."""
    return np.max([np.bincount(rows, counted)[rows] for rows in chains.T], 0)


def constant_velocity_chains(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Find objects among the (N, 5) boxes of consecutive frames.

    Each row of the result is one object, and holds its index in each frame. No two rows share a box.
    """
    no_chains = np.empty((0, len(frames)), np.int64)
    if not all(0 < len(boxes) <= _MAX_DETECTIONS for boxes in frames):
        return no_chains
    centres = [boxes[:, 0] + 1j * boxes[:, 1] for boxes in frames]
    chains = np.argwhere(np.abs(centres[1] - centres[0][:, None]) <= _MAX_STEP * frames[1][:, 2:4].max(1))
    for frame in range(2, len(frames)):
        last = centres[frame - 1][chains[:, -1], None]
        steps = last - centres[frame - 2][chains[:, -2], None]
        continued, rows = np.nonzero(np.abs(last + steps - centres[frame]) < STEP_TOLERANCE * np.abs(steps))
        if not len(rows):
            return no_chains
        chains = np.column_stack([chains[continued], rows])
    for frame in range(1, len(frames)):
        chains = chains[_look_alike(frames[frame - 1][chains[:, frame - 1]], frames[frame][chains[:, frame]])]

    # Vehicles in neighbouring lanes also line up diagonally, so movement along the long axis wins over any other.
    lengthwise = _moves_lengthwise(frames[1][chains[:, 1]], centres[2][chains[:, 2]] - centres[0][chains[:, 0]])
    plausible = lengthwise | (_most_uses(chains, lengthwise) == 0)
    return chains[plausible & (_most_uses(chains, plausible) == 1)]
