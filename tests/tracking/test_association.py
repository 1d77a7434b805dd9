import numpy as np
import pytest

from odtk.detections import Detections
from odtk.tracking.association import PredictedBoxes, associate


def matches(tracks, detections, buffer=5, priorities=1, label=0, high_score=True):
    """Tracks and detections are the x of 20 x 20 squares in a row."""
    predicted, found = (np.array([(x, 0, 20, 20, 0.0) for x in each]) for each in (tracks, detections))
    ones, found_ones = np.ones(len(tracks), int), np.ones(len(detections), int)
    matched, rows = associate(
        PredictedBoxes(predicted, 0 * ones, buffer * ones, priorities * ones),
        Detections(found, found_ones, label * found_ones),
        high_score * found_ones > 0,
    )
    return dict(zip(matched.tolist(), rows.tolist(), strict=True))


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 20),  # squares of 30 have an IoU of 0.2 at this distance
        ({"buffer": 20}, 40),
        ({"label": 1}, 60 / 7),  # squares of 20 have an IoU of 0.4
        ({"high_score": False}, 60 / 7),
    ],
)
def test_how_far_a_track_reaches(options, limit):
    assert matches([0], [limit - 0.1], **options) == {0: 0}
    assert matches([0], [limit + 0.1], **options) == {}


def test_the_best_pair_goes_first_and_nothing_is_matched_twice():
    assert matches([0, 10], [9, 14]) == {1: 0, 0: 1}
    assert matches([0, 10], [6]) == {1: 0}
    assert matches([0, 10], [6], priorities=np.array([1, 0.5])) == {0: 0}
