import numba
import numpy as np
import pytest

from odtk.geometry.jit import pair_iou


def test_pair_iou_runs_inside_a_users_kernel():
    @numba.njit
    def both(a, b, over_union):
        return pair_iou(a, b, over_union), pair_iou(b, a, over_union)

    small, large = np.array([0, 0, 4, 2, 0.0]), np.array([0, 0, 8, 10, 0.3])
    assert both(small, large, True) == pytest.approx((0.1, 0.1))
    assert both(small, large, False) == pytest.approx((1, 0.1))
