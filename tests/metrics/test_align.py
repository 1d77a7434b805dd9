import math
from dataclasses import replace

import pytest

from odtk import OdtkError, evaluate
from odtk.labels import ImageInfo
from tests.metrics.samples import objects, square

TWO_BOXES = [square(0), square(50)]


@pytest.mark.parametrize(
    ("ours", "theirs"), [(["Ship", "Car"], ["car", "ship"]), (["tennis court", "car"], ["car", "tennis-court"])]
)
def test_classes_are_matched_by_name_though_their_ids_cross(ours, theirs):
    report = evaluate(objects(TWO_BOXES, labels=[0, 1], names=ours), objects(TWO_BOXES, [1, 1], [1, 0], names=theirs))
    assert (report.ap, list(report.classes)) == (1, ours)


def test_classes_without_names_are_matched_by_id():
    truth = objects(TWO_BOXES, labels=[0, 1], names=["ship", "car"])
    assert evaluate(truth, objects(TWO_BOXES, [1, 1], [0, 1], names="12")).ap == 1


def test_a_class_that_the_labels_lack_is_listed_after_theirs():
    truth = objects(TWO_BOXES, labels=[0, 1], images=[0, 1], ids=(1, 2), names="ab")
    found = objects([*TWO_BOXES, square(0)], [1, 1, 0.1], [2, 0, 1], [1, 0, 0], ids=(2, 1), names="bza")
    report = evaluate(truth, found)
    assert (report.ap, list(report.classes), report.classes["z"].detections) == (1, ["a", "b", "z"], 1)


@pytest.mark.parametrize(
    "images",
    [
        [ImageInfo(2, "val\\1.JPG"), ImageInfo(1, "2.png")],  # by name, though the ids cross
        [ImageInfo(1, ""), ImageInfo(2, "")],
    ],
)
def test_images_are_matched_by_name_or_else_by_id(images):
    truth, found = (objects(TWO_BOXES, scores, images=[0, 1], ids=(1, 2)) for scores in (None, [1, 1]))
    assert evaluate(truth, replace(found, images=images)).ap == 1


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (objects([square(0)], [1], ids=(3,)), r"3\.jpg"),
        (objects([square(0)], [1], names="xy"), "share none"),
        (objects([square(0)]), "need scores"),
        (objects(TWO_BOXES, [1, math.nan]), "detection 1, in 1.jpg"),
        (objects([square(0, -1)], [1]), "negative size"),
    ],
)
def test_bad_detections_are_named(found, message):
    with pytest.raises(OdtkError, match=message):
        evaluate(objects([square(0)]), found)


def test_labelmes_ignored_regions_hold_for_every_class():
    truth = objects(TWO_BOXES, labels=[0, 1], ignore=[1], names=["a", "__ignore__"])
    assert evaluate(truth, objects(TWO_BOXES[::-1], [0.9, 0.8])).ap == pytest.approx(1)
