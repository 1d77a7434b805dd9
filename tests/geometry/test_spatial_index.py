import numpy as np
import pytest

from odtk.geometry import box_iou
from odtk.geometry.spatial_index import nearby_pairs


@pytest.mark.parametrize(("count", "groups", "extent"), [(1, 1, 9), (64, 1, 30), (513, 1, 900), (700, 5, 300)])
def test_finds_exactly_the_pairs_that_the_full_matrix_has(count, groups, extent):
    rng = np.random.default_rng(count)
    a, b = rng.uniform((-extent, -extent, 0, 0, -4), (extent, extent, 90, 30, 4), (2, count, 5))
    b[0, 2:4] = 3 * extent
    a_groups, b_groups = rng.integers(groups, size=(2, count))
    pairs = nearby_pairs(a, a_groups, b, b_groups)
    matrix = np.zeros((count, count))
    np.add.at(matrix, (pairs.first, pairs.second), pairs.iou)
    np.testing.assert_allclose(matrix, box_iou(a, b) * (a_groups[:, None] == b_groups), atol=1e-12)
    assert (np.diff(pairs.first) >= 0).all()


def test_groups_that_share_a_bucket_stay_apart():
    boxes = np.array([[0, 0, 4, 2, 0]] * 2)
    pairs = nearby_pairs(boxes, np.array([1, 1 + 2**20]), boxes, np.array([1 + 2**20, 1]))
    assert (pairs.first.tolist(), pairs.second.tolist()) == ([0, 1], [1, 0])


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0), (0, 0)])
def test_no_boxes_give_no_pairs(first, second):
    pairs = nearby_pairs(np.ones((first, 5)), np.zeros(first, int), np.ones((second, 5)), np.zeros(second, int))
    assert [len(each) for each in pairs] == [0, 0, 0]
