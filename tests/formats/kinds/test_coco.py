import math

import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels
from odtk.spec import Category
from tests.formats.samples import BOX, FLAT, coco, put


def test_rotated_bbox_fits_outlines(tmp_path):
    path = put(tmp_path, "a.json", coco({"bbox": [74, 27, 52, 46], "segmentation": [FLAT]}, {"bbox": [0, 0, 4, 2]}))
    labels = read_labels(path, rotated_bbox=True)
    np.testing.assert_allclose(labels.boxes, [BOX, [2, 1, 4, 2, 0]])
    assert labels.rotated


def test_coco_tables_may_be_loose(tmp_path):
    entries = [{"bbox": ["75", "40", "50", "20", "6.0"], "image_id": "1", "category_id": "7", "area": math.nan}]
    path = put(tmp_path, "a.json", coco(*entries, categories=[{"id": 7}, {"id": 0, "name": "bus"}]))
    labels = read_labels(path)
    assert labels.categories == [Category(7, "7"), Category(0, "bus")]
    assert labels.boxes.tolist() == [[100, 50, 50, 20, 6.0]]
    assert read_labels(put(tmp_path, "a.json", coco(*entries, categories=None))).categories == [Category(7, "7")]
    alone = read_labels(put(tmp_path, "a.json", coco(categories=None, annotations=None)))
    assert (len(alone), len(alone.images), alone.boxes.shape) == (0, 1, (0, 5))


def test_a_long_file_keeps_its_order_and_names_a_late_entry(tmp_path):
    entries = [{"bbox": [row, 0, 2, 2]} for row in range(5000)]
    assert read_labels(put(tmp_path, "a.json", coco(*entries))).boxes[:, 0].tolist() == list(range(1, 5001))
    entries[4500]["bbox"][1] = "top"
    with pytest.raises(OdtkError, match=r"annotations\[4500\].*bbox\[1\]"):
        read_labels(put(tmp_path, "a.json", coco(*entries)))


RLE = {"size": [4, 4], "counts": [5, 2, 2, 2, 5]}


def test_cvats_masks_are_objects_and_true_crowds_stay_crowds(tmp_path):
    mask = {"bbox": [1, 1, 2, 2], "segmentation": RLE, "iscrowd": 1}
    entries = [
        mask | {"attributes": {"occluded": False}},
        mask | {"attributes": {"occluded": False, "is_crowd": True}},
        mask,
        {"bbox": [1, 1, 2, 2], "iscrowd": 1, "attributes": {"occluded": False}},
        {"bbox": [1, 1, 2, 2]},
    ]
    assert read_labels(put(tmp_path, "a.json", coco(*entries))).crowd.tolist() == [False, True, True, True, False]
    assert read_labels(put(tmp_path, "a.json", coco(mask, mask))).crowd.tolist() == [False, False]


@pytest.mark.parametrize(
    ("first", "used", "kept"),
    [("car", 1, [1]), ("vehicles", 1, [1]), ("vehicles", 0, [0, 1]), ("bus", 1, [0, 1])],
)
def test_roboflows_empty_root_category_is_no_class(tmp_path, first, used, kept):
    categories = [{"id": 0, "name": first}, {"id": 1, "name": "car", "supercategory": "vehicles"}]
    labels = read_labels(put(tmp_path, "a.json", coco({"bbox": FLAT, "category_id": used}, categories=categories)))
    assert [each.id for each in labels.categories] == kept
    assert labels.categories[labels.labels[0]].id == used
    assert labels.root_category == (None if 0 in kept else Category(0, first))
