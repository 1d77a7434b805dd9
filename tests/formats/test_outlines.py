import base64

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from odtk.formats import (
    read_labels,
)
from tests.formats.samples import (
    coco,
    cvat,
    labelme,
    put,
)


def area_around(mask):
    points = np.argwhere(mask)[:, None, ::-1] + [(0, 0), (1, 0), (1, 1), (0, 1)]
    return np.prod(cv2.minAreaRect(points.reshape(-1, 2).astype(np.float32))[1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(6))
def test_masks_in_label_files_match_pycocotools_and_opencv(tmp_path, seed):
    rng = np.random.default_rng(seed)
    mask = cv2.fillPoly(np.zeros((40, 70), np.uint8), [rng.integers(-15, 80, (5, 2)).astype(np.int32)], 1)
    packed = coco_mask.encode(np.asfortranarray(mask))["counts"].decode()

    def runs(flat):
        return np.diff(np.flatnonzero(np.diff(flat, prepend=0, append=2)), prepend=0).tolist()

    png = base64.b64encode(cv2.imencode(".png", mask)[1]).decode()
    files = [
        ("a.json", coco({"segmentation": {"size": [40, 70], "counts": packed}})),
        ("a.json", coco({"segmentation": {"size": [40, 70], "counts": runs(mask.T.ravel())}})),
        (
            "a.xml",
            cvat(f'<mask label="car" left="0" top="0" width="70" height="40" rle="{str(runs(mask.ravel()))[1:-1]}"/>'),
        ),
        ("a.json", labelme({"shape_type": "mask", "points": [[0, 0], [69, 39]], "mask": png})),
    ]
    boxes = np.concatenate([read_labels(put(tmp_path, *each)).boxes for each in files])
    np.testing.assert_allclose(boxes, boxes[[0] * 4], atol=1e-9)
    assert boxes[0, 2] * boxes[0, 3] == pytest.approx(area_around(mask), rel=1e-4)


def test_a_small_mask_lies_where_its_file_puts_it(tmp_path):
    png = base64.b64encode(cv2.imencode(".png", np.ones((2, 6), np.uint8))[1]).decode()
    for file in (
        ("a.xml", cvat('<mask label="car" left="30" top="10" width="6" height="2" rle="0, 12"/>')),
        ("a.json", labelme({"shape_type": "mask", "points": [[30, 10], [35, 11]], "mask": png})),
    ):
        np.testing.assert_allclose(read_labels(put(tmp_path, *file)).boxes, [[33, 11, 6, 2, 0]], atol=1e-9)
