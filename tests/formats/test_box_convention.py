import json

import cv2
import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.formats import read_labels, write_labels
from odtk.formats.box_forms import FORMS, MMROTATE, ODTK
from odtk.geometry import box_iou, to_corners
from odtk.images import write_image
from tests.formats.samples import coco, put


def scene(folder, seed=0, stripes=False, spread=1.5):
    """Thirty bright bars on noise."""
    rng = np.random.default_rng(seed)
    centres = np.mgrid[1:7, 1:6].reshape(2, -1).T * 70.0
    boxes = np.c_[centres, rng.uniform((30, 12, -spread), (44, 18, spread), (30, 3))]
    pixels = rng.integers(0, 30, (420, 490), np.uint8)
    y, x = np.mgrid[:420, :490]
    for box, corners in zip(boxes, to_corners(boxes), strict=True):
        inside = cv2.fillPoly(np.zeros_like(pixels), [np.rint((corners - 0.5) * 16).astype(np.int32)], 1, shift=4) > 0
        along = x[inside] * np.cos(box[4]) + y[inside] * np.sin(box[4])
        pixels[inside] = 125 + 120 * np.sin(along * 0.7) if stripes else 200
    write_image(folder / "pictures" / "a.png", pixels)
    return boxes


def written(folder, boxes, form, polygons=None):
    numbers = boxes.copy()
    numbers[:, :2] -= boxes[:, 2:4] / 2 * (form.anchor == "corner")
    numbers[:, 4] *= {"radians": 1, "degrees": 180 / np.pi}[form.unit] * {"cw": 1, "ccw": -1}[form.direction]
    entries = [{"bbox": row} for row in numbers.tolist()]
    for entry, polygon in zip(entries, [] if polygons is None else polygons, strict=False):
        entry["segmentation"] = [polygon.ravel().tolist()]
    path = folder / "a.json"
    path.write_text(coco(*entries, images=[{"id": 1, "file_name": "a.png", "width": 490, "height": 420}]))
    return path


@pytest.mark.parametrize("evidence", ["polygons", "pixels"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_every_form_is_read_right_and_named(tmp_path, caplog, form, evidence):
    boxes = scene(tmp_path)
    path = written(tmp_path, boxes, form, to_corners(boxes) if evidence == "polygons" else None)
    labels = read_labels(path, tmp_path / "pictures" if evidence == "pixels" else None)
    np.testing.assert_allclose(labels.boxes, boxes, atol=1e-9)
    said = caplog.text
    assert said == "" if form == ODTK else evidence in said and f"box_form={form.short_name!r}" in said


def test_small_angles_in_degrees_are_not_taken_for_radians(tmp_path):
    boxes = scene(tmp_path, spread=0.08)
    path = written(tmp_path, boxes, ODTK._replace(unit="degrees"))
    try:
        np.testing.assert_allclose(read_labels(path, tmp_path / "pictures").boxes, boxes, atol=1e-9)
    except OdtkError as error:
        assert "corner-degrees-cw" in str(error)


@pytest.mark.parametrize(
    "case", ["barcodes", "other image", "blank", "hulls", "unrotated polygons", "two turns", "slip"]
)
def test_a_right_file_is_never_refused_or_changed(tmp_path, case):
    boxes = scene(tmp_path, stripes=case == "barcodes")
    polygons = None
    if case == "other image":
        boxes = np.random.default_rng(1).uniform((40, 40, 20, 8, -3), (450, 380, 60, 20, 3), (200, 5))
    elif case == "blank":
        write_image(tmp_path / "pictures" / "a.png", np.zeros((420, 490), np.uint8))
    elif case == "hulls":
        polygons = to_corners(np.c_[boxes[:, :2], np.ptp(to_corners(boxes), axis=1), np.zeros(30)])
    elif case == "unrotated polygons":
        polygons = to_corners(boxes * [1, 1, 1, 1, 0])
    elif case == "two turns":
        boxes[:, 4] += 3 * np.pi
    elif case == "slip":
        boxes[0, 4] = 45
    labels = read_labels(written(tmp_path, boxes, ODTK, polygons), tmp_path / "pictures")
    np.testing.assert_allclose(labels.boxes, boxes, atol=1e-9)


def test_several_possible_forms_are_refused_and_the_option_settles_it(tmp_path):
    boxes = scene(tmp_path)
    path = written(tmp_path, boxes, FORMS[-1])
    with pytest.raises(OdtkError, match=r"box_form='detectron2'.*images"):
        read_labels(path)
    for name in ("detectron2", "Center,degrees,ccw"):
        np.testing.assert_allclose(read_labels(path, box_form=name).boxes, boxes)
    with pytest.raises(OdtkError, match="choose from odtk"):
        read_labels(path, box_form="sideways")


def test_odtks_form_needs_no_note(tmp_path, caplog):
    boxes = scene(tmp_path)
    np.testing.assert_allclose(read_labels(written(tmp_path, boxes, ODTK)).boxes, boxes)
    assert caplog.text == ""


@pytest.mark.parametrize("count", [2, 6])
def test_a_few_boxes_that_miss_their_objects_are_refused(tmp_path, count):
    boxes = scene(tmp_path)[:count]
    with pytest.raises(OdtkError, match=r"may not be.*box_form='mmrotate'"):
        read_labels(written(tmp_path, boxes, MMROTATE), tmp_path / "pictures")


@pytest.mark.parametrize("form", [ODTK, MMROTATE], ids=str)
def test_smooth_objects_among_clutter_show_their_anchor(tmp_path, form):
    """As solar panels do: there is more edge beside them than on them."""
    boxes = scene(tmp_path)
    blocks = np.random.default_rng(0).integers(60, 256, (140, 164), np.uint8).repeat(3, 0).repeat(3, 1)[:, :490].copy()
    for corners in to_corners(boxes):
        cv2.fillPoly(blocks, [np.rint(corners - 0.5).astype(np.int32)], 90)
    write_image(tmp_path / "pictures" / "a.png", blocks)
    np.testing.assert_allclose(read_labels(written(tmp_path, boxes, form), tmp_path / "pictures").boxes, boxes)


def test_without_images_boxes_that_cross_are_refused(tmp_path):
    boxes = np.array([[50 + 12 * n * np.sin(0.7), 380 - 12 * n * np.cos(0.7), 60, 10, 0.7] for n in range(30)])
    np.testing.assert_allclose(read_labels(written(tmp_path, boxes, ODTK)).boxes, boxes)
    with pytest.raises(OdtkError, match=r"overlap.*corner-radians-ccw"):
        read_labels(written(tmp_path, boxes, ODTK._replace(direction="ccw")))


def test_our_own_files_are_not_second_guessed(tmp_path, caplog):
    boxes = scene(tmp_path) * [1, 1, 1, 1, -1]  # at odds with the pixels
    write_labels(read_labels(written(tmp_path, boxes, ODTK), box_form="odtk"), tmp_path / "ours.json")
    labels = read_labels(tmp_path / "ours.json", tmp_path / "pictures", box_form="detectron2")
    np.testing.assert_allclose(labels.boxes, boxes, atol=1e-3)
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("sample", "truth", "least"),
    [
        ("coco-centre", "hit-uav/val.json", 0.99),
        ("rolabelimg", "hit-uav/val.json", 0.99),
        ("detectron2", "ssdd/test.json", 0.85),
    ],
)
def test_real_look_alikes_match_their_truth(data, sample, truth, least):
    truth = read_labels(data / truth)
    labels = read_labels(data / "formats" / sample, truth.source.parent / "images")
    index = {each.file_name: row for row, each in enumerate(truth.images)}
    best = [
        box_iou(truth.boxes[truth.rows_of(index[each.file_name])], labels.boxes[labels.rows_of(row)]).max(1)
        for row, each in enumerate(labels.images)
    ]
    assert np.concatenate(best).mean() > least


@pytest.mark.parametrize("name", ["ssdd/val.json", "hit-uav/val.json", "screws/labels.json"])
def test_real_pixels_settle_the_sign(data, tmp_path, name):
    file = json.loads((data / name).read_text())
    for each in file["annotations"]:
        each["bbox"][4] *= -1
        del each["segmentation"]
    labels = read_labels(put(tmp_path, "a.json", json.dumps(file)), (data / name).parent / "images")
    np.testing.assert_array_equal(labels.boxes, read_labels(data / name).boxes)
