import numpy as np
import pytest

from odtk import OdtkError
from odtk.data.checks import checked

BLANK, INSIDE, OUTSIDE = np.zeros((40, 60, 3), np.uint8), [20, 20, 9, 9, 0], [90, 20, 9, 9, 0]


@pytest.mark.parametrize(
    "boxes", [[[OUTSIDE]], [[INSIDE] * 9 + [OUTSIDE]], [[INSIDE] * 99, [INSIDE, OUTSIDE, OUTSIDE]]]
)
def test_labels_that_cannot_belong_to_their_images_are_refused(dataset_of, boxes):
    with pytest.raises(OdtkError, match=rf"\(90, 20\) is outside \S+{len(boxes) - 1}\.png, which is 60 x 40"):
        checked(dataset_of(*((BLANK, each) for each in boxes)))


def test_a_stray_box_is_left_out_and_one_over_the_edge_is_learnt(dataset_of, caplog):
    dataset = checked(dataset_of((BLANK, [OUTSIDE, [62, 20, 9, 9, 0], *[INSIDE] * 30])))
    assert dataset.counted.tolist() == [False] + [True] * 31
    assert "1 of 32 boxes" in caplog.text
