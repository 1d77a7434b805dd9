"""A constant-velocity Kalman filter on each of a box's five numbers, for many boxes at once.

Time is in frames. Noise grows with the box, so variances are in units of its size (the square root of its area), or in
radians for theta. Theta is never wrapped, which keeps it smooth through a full rotation.
"""

import numpy as np

from odtk.geometry import wrap_angle

# A state is a (5, 5) array. These are its rows, and its columns are cx, cy, w, h and theta.
_BOX, _VELOCITY, _BOX_VARIANCE, _COVARIANCE, _VELOCITY_VARIANCE = range(5)

_MEASUREMENT_NOISE = np.array([0.04, 0.04, 0.05, 0.05, 0.05]) ** 2
_POSITION_NOISE = np.array([0.03, 0.03, 0.03, 0.03, 0.02]) ** 2  # such as camera shake, which leaves the velocity alone
_ACCELERATION_NOISE = np.array([0.02, 0.02, 0, 0, 0.01]) ** 2
_INITIAL_VELOCITY_VARIANCE = np.array([0.7, 0.7, 0, 0, 0.05]) ** 2
_GATE = 5  # standard deviations
_FULL_STEERING = 0.25  # from this value of |w - h| / (w + h), the velocity rotates as fast as the box does
_EPSILON = 1e-6  # allows for boxes of zero size


def initiate(boxes: np.ndarray) -> np.ndarray:
    """The (N, 5, 5) states of boxes that are seen for the first time."""
    states = np.zeros((len(boxes), 5, 5))
    states[:, _BOX] = boxes
    states[:, _BOX_VARIANCE] = _MEASUREMENT_NOISE
    states[:, _VELOCITY_VARIANCE] = _INITIAL_VELOCITY_VARIANCE
    return states


def boxes_of(states: np.ndarray) -> np.ndarray:
    return states[:, _BOX].copy()


def speeds_of(states: np.ndarray) -> np.ndarray:
    """In pixels per frame."""
    return np.hypot(states[:, _VELOCITY, 0], states[:, _VELOCITY, 1])


def centre_deviation(states: np.ndarray) -> np.ndarray:
    """The standard deviation of each centre, in units of its box's size."""
    return np.sqrt(states[:, _BOX_VARIANCE, 0])


def outside_gate(states: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """A mask of the measured boxes whose centres are too far from the predicted ones for noise to explain."""
    box = states[:, _BOX]
    variance = (states[:, _BOX_VARIANCE, 0] + _MEASUREMENT_NOISE[0]) * box[:, 2] * box[:, 3]
    return np.square(measured[:, :2] - box[:, :2]).sum(1) > _GATE**2 * variance


def predict(states: np.ndarray) -> None:
    """Advance by one frame, in place.

    A long object, such as a car, steers: its velocity rotates with its box. A round object's angle is only noise.
    """
    box, velocity, variance, covariance, velocity_variance = states.swapaxes(0, 1)
    elongation = np.abs(box[:, 2] - box[:, 3]) / (box[:, 2] + box[:, 3] + _EPSILON)
    steering = np.minimum(elongation / _FULL_STEERING, 1)
    steered = (velocity[:, 0] + 1j * velocity[:, 1]) * np.exp(1j * velocity[:, 4] * steering)
    velocity[:, 0], velocity[:, 1] = steered.real, steered.imag
    box += velocity
    variance += 2 * covariance + velocity_variance + (_POSITION_NOISE + _ACCELERATION_NOISE / 4)
    covariance += velocity_variance + _ACCELERATION_NOISE / 2
    velocity_variance += _ACCELERATION_NOISE


def with_velocity_noise(states: np.ndarray, ratio: float) -> np.ndarray:
    """The states of objects whose velocity may change by this ratio of their speed before the next frame."""
    result = states.copy()
    area = states[:, _BOX, 2] * states[:, _BOX, 3] + _EPSILON
    result[:, _VELOCITY_VARIANCE, :2] += ((ratio * speeds_of(states)) ** 2 / area)[:, None]
    return result


def shift(states: np.ndarray, offset: np.ndarray) -> None:
    """Move every box by (x, y), in place."""
    states[:, _BOX, :2] += offset


def equivalent_boxes(boxes: np.ndarray, quarter_turns: np.ndarray) -> np.ndarray:
    """The same rectangles, written with so many times 90 degrees added to theta. An odd number swaps w and h."""
    result = np.where((quarter_turns % 2 == 1)[:, None], boxes[:, [0, 1, 3, 2, 4]], boxes)
    result[:, 4] += quarter_turns * (np.pi / 2)
    return result


def _log_aspect(boxes: np.ndarray) -> np.ndarray:
    return np.log((boxes[:, 2] + _EPSILON) / (boxes[:, 3] + _EPSILON))


def _nearest_equivalent(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Of the equivalent forms of each measured box, the one most like the predicted box in angle and aspect ratio."""
    rotation = predicted[:, 4] - measured[:, 4]
    aspect, predicted_aspect = _log_aspect(measured), _log_aspect(predicted)
    angle = np.abs(wrap_angle(rotation, np.pi))
    error_as_given = angle**2 + (aspect - predicted_aspect) ** 2
    error_if_swapped = (np.pi / 2 - angle) ** 2 + (aspect + predicted_aspect) ** 2
    swap = error_if_swapped < error_as_given
    return equivalent_boxes(measured, 2 * np.rint(rotation / np.pi - swap / 2) + swap)


def corrected(states: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The states after these boxes have been measured."""
    box, velocity, variance, covariance, velocity_variance = states.swapaxes(0, 1)
    innovation, innovation_variance = _nearest_equivalent(measured, box) - box, variance + _MEASUREMENT_NOISE
    gain, velocity_gain = variance / innovation_variance, covariance / innovation_variance
    rows = [
        box + gain * innovation,
        velocity + velocity_gain * innovation,
        gain * _MEASUREMENT_NOISE,
        velocity_gain * _MEASUREMENT_NOISE,
        velocity_variance - velocity_gain * covariance,
    ]
    return np.stack(rows, 1)
