import numpy as np
import pytest

from odtk.inspection.outside import find_outside_boxes
from tests.metrics.samples import objects

INSIDE, ASTRIDE, OUTSIDE = (50, 20, 10, 10, 0), (104, 20, 10, 10, 0), (50, 56, 10, 10, 0)  # the image is 100 x 50


@pytest.mark.parametrize(
    ("first_image", "others", "outside", "misplaced"),
    [
        ([ASTRIDE], 0, 0, 0),
        ([OUTSIDE], 0, 1, 1),
        ([OUTSIDE], 18, 1, 1),
        ([OUTSIDE], 19, 1, 0),
        ([OUTSIDE, OUTSIDE, INSIDE, INSIDE], 99, 2, 2),
        ([OUTSIDE, OUTSIDE, INSIDE, INSIDE, INSIDE], 99, 2, 0),
    ],
)
def test_a_few_strays_are_told_from_labels_that_do_not_fit(first_image, others, outside, misplaced):
    labels = objects(first_image + [INSIDE] * others, images=[0] * len(first_image) + [1] * others, ids=(1, 2))
    found = find_outside_boxes(labels, np.array([(100, 50)] * 2))
    assert (found.outside.sum(), found.misplaced.sum()) == (outside, misplaced)


def test_ignored_objects_and_images_of_unknown_size_are_left_out():
    labels = objects([OUTSIDE] * 2, images=[0, 1], ignore=[0], ids=(1, 2))
    assert not find_outside_boxes(labels, np.array([(100, 50), (0, 0)])).outside.any()
