import json
import math

import cv2
import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_detections
from odtk.geometry import box_iou
from tests.formats.samples import class_names, label_set

BOXES = np.array([[30 + 45 * (n % 4), 20 + 30 * (n // 4), 36, 10, 0.4 + 0.2 * n] for n in range(12)])
FILES = ("000002.png", "000001.png")  # their ids are 1 and 2


def entries(truth, library, numbers=None):
    """A perfect model's results, as each library's own source writes them."""
    for box, image, label in zip(truth.boxes.tolist(), truth.image_index.tolist(), truth.labels.tolist(), strict=True):
        stem, number = FILES[image][:-4], label if numbers is None else numbers[label]
        poly = cv2.boxPoints((box[:2], box[2:4], math.degrees(box[4]))).ravel().tolist()
        yield {"score": 0.9} | {
            "ultralytics": {"image_id": int(stem), "file_name": FILES[image], "category_id": number + 1, "poly": poly},
            "older ultralytics": {"image_id": int(stem), "category_id": number, "rbox": box, "poly": poly},
            "mmrotate": {"image_id": stem, "category_id": number, "bbox": box},
            "detectron2": {"image_id": image + 1, "category_id": number + 1, "bbox": [*box[:4], -math.degrees(box[4])]},
        }[library]


def read(folder, truth, results, **options):
    (folder / "found.json").write_text(json.dumps(list(results)))
    return read_detections(folder / "found.json", truth, **options)


@pytest.mark.parametrize("library", ["ultralytics", "older ultralytics", "mmrotate", "detectron2"])
def test_images_classes_and_boxes_are_those_that_the_library_meant(tmp_path, library):
    # Only the middle class is found, so its number fits the labels however it is counted.
    truth = label_set(BOXES, FILES, ("bus", "car", "van"), labels=np.ones(12, int))
    found = read(tmp_path, truth, entries(truth, library))
    assert (found.image_index.tolist(), class_names(found)) == ([0, 1] * 6, ["car"] * 12)
    assert box_iou(found.boxes, BOXES).diagonal() == pytest.approx(1, abs=1e-4)


def test_dotas_classes_are_in_the_librarys_order(tmp_path):
    truth = label_set(BOXES, FILES, ("harbor", "plane", "ship"))
    assert class_names(read(tmp_path, truth, entries(truth, "mmrotate", [12, 0, 6]))) == class_names(truth)
    assert class_names(read(tmp_path, truth, entries(truth, "ultralytics", [7, 0, 1]))) == class_names(truth)


@pytest.mark.parametrize(("numbers", "message"), [([0, 2, 1], "not in the order"), ([0, 1, 7], "numbered 0 to 7")])
def test_an_unknown_order_of_classes_is_refused(tmp_path, numbers, message):
    truth = label_set(BOXES, FILES, ("bus", "car", "van"))
    with pytest.raises(OdtkError, match=message):
        read(tmp_path, truth, entries(truth, "mmrotate", numbers))


def test_a_poor_models_results_stay_in_odtks_form(tmp_path):
    truth, numbers = (
        label_set(BOXES),
        np.random.default_rng(0).uniform((0, 0, 20, 5, -3), (170, 90, 40, 15, 3), (300, 5)),
    )
    results = [{"image_id": 1, "category_id": 1, "score": 0.1, "bbox": each} for each in numbers.tolist()]
    np.testing.assert_allclose(read(tmp_path, truth, results).boxes[:, :2], numbers[:, :2] + numbers[:, 2:4] / 2)
