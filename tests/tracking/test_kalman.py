import numpy as np
import pytest

from odtk.tracking import kalman


def filtered(boxes):
    states = kalman.initiate(np.array(boxes[:1], float))
    for box in boxes[1:]:
        kalman.predict(states)
        states = kalman.corrected(states, np.array([box], float))
    return states


def test_a_centre_follows_the_textbook_filter_with_its_matrices():
    xs = 3.0 * np.arange(15) + np.random.default_rng(0).normal(size=15)
    transition, kick, measurement_noise = np.array([[1, 1], [0, 1]]), np.array([0.5, 1]), 0.04**2
    process_noise = 0.02**2 * np.outer(kick, kick) + np.diag([0.03**2, 0])
    mean, covariance = np.array([xs[0], 0]), np.diag([measurement_noise, 0.7**2])
    for x in xs[1:]:
        mean, covariance = transition @ mean, transition @ covariance @ transition.T + process_noise
        gain = covariance[:, 0] / (covariance[0, 0] + measurement_noise)
        mean, covariance = mean + gain * (x - mean[0]), covariance - np.outer(gain, covariance[0])
    states = filtered([(x, 0, 40, 18, 0) for x in xs])
    ours = kalman.boxes_of(states)[0, 0], kalman.speeds_of(states)[0], kalman.centre_deviation(states)[0]
    assert ours == pytest.approx((*mean, covariance[0, 0] ** 0.5))


def test_a_hidden_car_is_predicted_along_its_curve():
    circle = [(100 * np.cos(angle), 100 * np.sin(angle), 40, 18, angle + np.pi / 2) for angle in 0.06 * np.arange(30)]
    states = filtered(circle[:20])
    for _ in range(10):
        kalman.predict(states)
    assert kalman.boxes_of(states)[0] == pytest.approx(circle[-1], abs=1)


@pytest.mark.parametrize("same", [(0, 0, 18, 40, 0.3 + np.pi / 2), (0, 0, 40, 18, 0.3 - np.pi)])
def test_an_equivalent_box_changes_nothing(same):
    assert kalman.boxes_of(filtered([(0, 0, 40, 18, 0.3), same]))[0] == pytest.approx((0, 0, 40, 18, 0.3))
