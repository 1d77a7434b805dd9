import math

import cv2
import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_detections, read_labels, write_labels
from odtk.spec import Category
from tests.formats.samples import BOX, class_names, label_set, put


@pytest.mark.parametrize(("shape", "points"), [("[2, 3]", "0.4 0.4 2 0.6 0.6 1"), ("[2, 2]", "0.4 0.4 0.6 0.6")])
def test_pose_labels_give_their_boxes(tmp_path, caplog, shape, points):
    path = put(tmp_path, "a.txt", f"0 0.5 0.5 0.25 0.2 {points}")
    (tmp_path / "data.yaml").write_text(f"train: images\nnames: [car]\nkpt_shape: {shape}")
    for target in (path, tmp_path / "data.yaml"):
        np.testing.assert_allclose(read_labels(target).boxes, [[100, 50, 50, 20, 0]])
    assert "key points" in caplog.text


@pytest.mark.parametrize("visibility", [1, 2])
def test_key_points_without_their_shape_are_refused(tmp_path, visibility):
    with pytest.raises(OdtkError, match="key points"):
        read_labels(put(tmp_path, "a.txt", f"0 0.5 0.5 0.25 0.2 0.4 0.4 {visibility} 0.6 0.6 1"))


def test_without_names_a_far_class_number_is_a_slip(tmp_path):
    path = put(tmp_path, "a.txt", "0 .5 .5 .2 .1\n3 .5 .5 .2 .1")
    (tmp_path / "classes.txt").unlink()
    labels = read_labels(path)
    assert (labels.categories, labels.labels.tolist()) == ([Category(n, str(n)) for n in range(4)], [0, 3])
    with pytest.raises(OdtkError, match="line 2: class 999"):
        read_labels(put(tmp_path, "a.txt", "0 .5 .5 .2 .1\n999 .5 .5 .2 .1"))


def test_corners_are_clipped_without_changing_the_angle(tmp_path):
    boxes = [[190, 50, 80, 10, 0.5], [100, 2, 10, 60, -0.3], BOX, [500, 50, 10, 10, 0]]
    write_labels(label_set(boxes), tmp_path / "out", "yolo")
    corners = np.loadtxt(tmp_path / "out/labels/a.txt")[:, 1:]
    assert len(corners) == 3 and corners.min() >= 0 and corners.max() <= 1
    for quad, box in zip(corners.reshape(-1, 4, 2) * (200, 100), boxes, strict=False):
        _, sides, degrees = cv2.minAreaRect(quad.astype(np.float32))  # as Ultralytics reads it
        assert min(sides) == pytest.approx(min(box[2:4]), abs=0.01)
        assert math.sin(2 * (math.radians(degrees) - box[4])) == pytest.approx(0, abs=1e-3)


def test_axis_aligned_boxes_have_four_numbers_and_are_clipped(tmp_path):
    write_labels(label_set([[190, 50, 60, 20, 0]], rotated=False), tmp_path / "out", "yolo")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out/labels/a.txt"), [0, 0.9, 0.5, 0.2, 0.2])


def test_results_without_names_count_the_labels_classes_from_zero(tmp_path):
    (tmp_path / "a.txt").write_text("1 0.43 0.27 0.63 0.57 0.57 0.73 0.37 0.43 0.9")
    found = read_detections(tmp_path, label_set([BOX], names=("bus", "car"), labels=np.ones(1, int)))
    assert (class_names(found), found.scores.tolist()) == (["car"], [0.9])
