"""A constant-velocity Kalman filter on each of a box's five numbers, for many boxes at once.

Noise scales with the box, so the variances are in units of its size, or in radians, and time is in frames.
"""

import numpy as np

from odtk.geometry import wrap_angle

# What one state holds, for each of cx, cy, w, h and theta. Theta is never wrapped, so it is smooth through a full turn.
_BOX, _SPEED, _BOX_VARIANCE, _COVARIANCE, _SPEED_VARIANCE = range(5)
_MEASUREMENT = np.array([0.04, 0.04, 0.05, 0.05, 0.05]) ** 2
_SHAKE = np.array([0.03, 0.03, 0.03, 0.03, 0.02]) ** 2  # jumps that say nothing about speed
_ACCELERATION = np.array([0.02, 0.02, 0, 0, 0.01]) ** 2
_FIRST_SPEED = np.array([0.7, 0.7, 0, 0, 0.05]) ** 2


def start(boxes: np.ndarray) -> np.ndarray:
    """The (N, 5, 5) states of boxes seen for the first time."""
    states = np.zeros((len(boxes), 5, 5))
    states[:, _BOX], states[:, _BOX_VARIANCE], states[:, _SPEED_VARIANCE] = boxes, _MEASUREMENT, _FIRST_SPEED
    return states


def boxes_of(states: np.ndarray) -> np.ndarray:
    return states[:, _BOX].copy()


def doubt(states: np.ndarray) -> np.ndarray:
    """The standard deviation of each centre, as a share of the box's size."""
    return np.sqrt(states[:, _BOX_VARIANCE, 0])


def off_course(states: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Which seen centres are over five standard deviations from where they were expected."""
    box = states[:, _BOX]
    variance = (states[:, _BOX_VARIANCE, 0] + _MEASUREMENT[0]) * box[:, 2] * box[:, 3]
    return np.square(seen[:, :2] - box[:, :2]).sum(1) > 25 * variance


def predict(states: np.ndarray) -> None:
    """Move on by one frame, in place. A long object's course bends as its box turns; a round one's angle is noise."""
    box, speed, variance, covariance, speed_variance = states.swapaxes(0, 1)
    elongation = np.abs(box[:, 2] - box[:, 3]) / (box[:, 2] + box[:, 3] + 1e-6)
    course = (speed[:, 0] + 1j * speed[:, 1]) * np.exp(1j * speed[:, 4] * np.minimum(4 * elongation, 1))
    speed[:, 0], speed[:, 1] = course.real, course.imag
    box += speed
    variance += 2 * covariance + speed_variance + (_SHAKE + _ACCELERATION / 4)
    covariance += speed_variance + _ACCELERATION / 2
    speed_variance += _ACCELERATION


def shift(states: np.ndarray, offset: np.ndarray) -> None:
    """Move every box by (x, y), in place, as when the camera jolts."""
    states[:, _BOX, :2] += offset


def respell(boxes: np.ndarray, quarters: np.ndarray) -> np.ndarray:
    """The same rectangles, with theta moved on by these quarter turns."""
    result = np.where((quarters % 2 == 1)[:, None], boxes[:, [0, 1, 3, 2, 4]], boxes)
    result[:, 4] += quarters * (np.pi / 2)
    return result


def _nearest_spelling(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Of all the ways to write each seen rectangle, the one most like the expected box in angle and shape."""
    turn = expected[:, 4] - seen[:, 4]
    shape, expected_shape = (np.log((each[:, 2] + 1e-6) / (each[:, 3] + 1e-6)) for each in (seen, expected))
    angle = np.abs(wrap_angle(turn, np.pi))
    swap = (np.pi / 2 - angle) ** 2 + (shape + expected_shape) ** 2 < angle**2 + (shape - expected_shape) ** 2
    return respell(seen, 2 * np.rint(turn / np.pi - swap / 2) + swap)


def corrected(states: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The states after seeing these boxes."""
    box, speed, variance, covariance, speed_variance = states.swapaxes(0, 1)
    surprise, total = _nearest_spelling(seen, box) - box, variance + _MEASUREMENT
    gain, speed_gain = variance / total, covariance / total
    means = box + gain * surprise, speed + speed_gain * surprise
    return np.stack(
        [*means, gain * _MEASUREMENT, speed_gain * _MEASUREMENT, speed_variance - speed_gain * covariance], 1
    )
