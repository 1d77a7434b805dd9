import cv2
import numpy as np
import pytest
import torch

from odtk import OdtkError, geometry
from odtk.geometry import to_corners, transform_boxes, wrap_angle
from tests.geometry.samples import scattered

BOXES = scattered(np.random.default_rng(0), 50, 100)
KINDS = pytest.mark.parametrize("kind", [np.array, torch.tensor])


@KINDS
def test_corners_of_a_box_that_faces_down_the_screen(kind):
    corners = to_corners(kind([10, 20, 4, 2, np.pi / 2]))
    np.testing.assert_allclose(corners, [[11, 18], [11, 22], [9, 22], [9, 18]], atol=1e-6)
    assert to_corners(kind(BOXES).reshape(5, 10, 5)).shape == (5, 10, 4, 2)
    assert to_corners(kind([])).shape == (0, 4, 2)


def test_opencv_draws_the_same_corners():
    rectangles = geometry.to_opencv(BOXES)
    np.testing.assert_allclose(
        [np.roll(cv2.boxPoints(each), -1, 0) for each in rectangles], to_corners(BOXES), atol=1e-4
    )
    np.testing.assert_allclose(geometry.from_opencv(rectangles), BOXES)
    with pytest.raises(OdtkError, match="a list of"):
        geometry.from_opencv(rectangles[0])


def test_torchvision_draws_the_same_corners():
    theirs = geometry.to_torchvision(torch.tensor(BOXES))
    corners = pytest.importorskip("torchvision.ops").box_convert(theirs, "cxcywhr", "xyxyxyxy")
    np.testing.assert_allclose(corners.reshape(-1, 4, 2), to_corners(BOXES), atol=1e-4)
    np.testing.assert_allclose(geometry.from_torchvision(theirs), BOXES)


def test_detectron2_rotates_anticlockwise():
    """Its documentation puts the top left corner of (5, 3, 4, 2, 90) at (4, 5)."""
    box = geometry.from_detectron2([5, 3, 4, 2, 90])
    np.testing.assert_allclose(to_corners(box)[0], [4, 5])
    np.testing.assert_allclose(geometry.to_detectron2(box), [5, 3, 4, 2, 90])


@KINDS
@pytest.mark.parametrize("mirror", [1, -1])
def test_a_similarity_carries_the_corners_and_the_front(kind, mirror):
    matrix = cv2.getRotationMatrix2D((30, 40), 70, 1.5) * [mirror, 1, 1]
    expected = to_corners(BOXES) @ matrix[:, :2].T + matrix[:, 2]
    moved = transform_boxes(kind(BOXES), matrix)
    np.testing.assert_allclose(to_corners(moved), expected[:, ::mirror], atol=1e-9)
    assert abs(moved[:, 4]).max() <= np.pi


@pytest.mark.parametrize("matrix", [[[2, 0, 0], [0, 1, 0]], [[1, 0.1, 0], [0, 1, 0]], [[1, 0, np.nan], [0, 1, 0]]])
def test_other_transforms_are_refused(matrix):
    with pytest.raises(OdtkError, match="does not keep rectangles"):
        transform_boxes(BOXES, matrix)


@KINDS
@pytest.mark.parametrize("period", [np.pi, 2 * np.pi])
def test_wrap_angle(kind, period):
    half = period / 2
    angles = np.array([half, -half, np.nextafter(-half, -9), 0.1, 0.1 + 3 * period, -1e-300])
    wrapped = np.asarray(wrap_angle(kind(angles), period))
    assert ((-half <= wrapped) & (wrapped < half)).all()
    np.testing.assert_allclose(np.exp(2j * np.pi * (wrapped - angles) / period), 1)
    assert wrapped[3] == wrap_angle(0.1, period) == 0.1
