import json
import math
from dataclasses import replace

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import affinity

from odtk.metrics import average_precision, evaluate, score
from tests.metrics.samples import objects, square


def random_case(seed):
    """Crowded, with repeated boxes and tied scores. Odd seeds have axis-aligned integer boxes, whose IoUs tie."""
    rng = np.random.default_rng(seed)
    boxes = rng.uniform((0, 0, 8, 4, -3), (40, 40, 30, 14, 3), (70, 5))
    boxes[:8] = boxes[8:16]
    images, labels = rng.integers(3, size=70), rng.integers(3, size=70)
    images[:8], labels[:8] = images[8:16], labels[8:16]
    near = rng.integers(70, size=160)
    guesses = boxes[near] + rng.uniform(-1, 1, (160, 5)) * (2, 2, 2, 2, 0.15)
    if seed % 2:
        boxes, guesses = (each.round() * (1, 1, 1, 1, 0) for each in (boxes, guesses))
    common = {"ids": (7, 2, 5, 9), "names": "abcd"}
    truth = objects(boxes, None, labels, images, rng.choice(70, 5), rng.choice(70, 8), **common)
    wrong_class = np.where(rng.random(160) < 0.1, rng.integers(4, size=160), labels[near])
    return truth, objects(guesses, rng.random(160).round(1), wrong_class, images[near], **common)


def outline(box):
    x, y, w, h, theta = box
    return affinity.translate(affinity.rotate(shapely.box(-w / 2, -h / 2, w / 2, h / 2), theta, (0, 0), True), x, y)


def shapely_iou(a, b, crowd=False):
    shared = a.intersection(b).area
    return shared / (a.area if crowd else a.area + b.area - shared)


class ShapelyEval(COCOeval):
    def computeIoU(self, image, category):
        found = sorted(self._dts[image, category], key=lambda each: -each["score"])
        truths = self._gts[image, category]
        return np.array([[shapely_iou(d["shape"], t["shape"], t["iscrowd"]) for t in truths] for d in found])


def as_coco(labels):
    coco = COCO()
    coco.dataset = {
        "images": [{"id": each.id} for each in labels.images],
        "categories": [{"id": each.id} for each in labels.categories],
        "annotations": [
            {
                "id": row + 1,
                "image_id": labels.images[labels.image_index[row]].id,
                "category_id": labels.labels[row] + 1,
                "shape": outline(labels.boxes[row]),
                "iscrowd": labels.crowd[row],
                "area": -1 if labels.ignore[row] else 1,  # pycocotools ignores what is outside its area range
                "score": None if labels.scores is None else labels.scores[row],
            }
            for row in range(len(labels))
        ],
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(8))
def test_coco_metrics_equal_pycocotools_on_shapely(seed):
    truth, found = random_case(seed)
    run = ShapelyEval(as_coco(truth), as_coco(found), "bbox")
    run.params.maxDets, run.params.areaRng = [1000], [[0, 1e9]]
    run.evaluate()
    run.accumulate()
    precision = run.eval["precision"][:, :, :3]
    report, quick = score(truth, found), average_precision(truth, found)
    expected = pytest.approx([precision.mean(), precision[0].mean(), precision[5].mean()], abs=1e-12)
    assert [report.ap, report.ap50, report.ap75] == expected
    assert [quick.ap, quick.ap50, quick.ap75] == expected
    assert quick.best_threshold == report.best_threshold
    assert [report.classes[name].ap for name in "abc"] == pytest.approx(precision.mean((0, 1, 3, 4)))
    assert report.classes["d"].ap is None


@pytest.mark.parametrize("seed", range(4))
def test_voc_metrics_and_mean_iou_equal_a_plain_loop(seed):
    truth, found = random_case(seed)
    truth = truth.select(~truth.crowd & (truth.labels == 0))
    found = found.select(found.labels == 0)
    found = replace(found, scores=np.linspace(1, 0, len(found)))
    iou = np.array([[shapely_iou(outline(a), outline(b)) for b in truth.boxes] for a in found.boxes])
    iou *= found.image_index[:, None] == truth.image_index
    true_positives, taken = [], set()
    for row in iou:
        if row.max() <= 0.5:
            true_positives.append(False)
        elif not truth.ignore[row.argmax()]:
            true_positives.append(row.argmax() not in taken)
            taken.add(row.argmax())
    recall, precision = (
        np.cumsum(true_positives) / (~truth.ignore).sum(),
        np.cumsum(true_positives) / np.arange(1, len(true_positives) + 1),
    )
    report = score(truth, found)
    assert report.voc07 == pytest.approx(np.mean([precision[recall >= i * 0.1].max(initial=0) for i in range(11)]))
    assert report.voc12 == pytest.approx(
        np.diff(recall, prepend=0) @ [precision[i:].max() for i in range(len(true_positives))]
    )
    assert report.mean_iou == pytest.approx(iou.max(0)[~truth.ignore].mean())


def test_threshold_counts_and_pixels_by_hand():
    truth = objects([square(0), square(100), square(200), square(0)], images=[0, 0, 0, 1], ids=(1, 2))
    guesses = [square(0), square(1), square(102), square(205), square(0), square(500), square(600)]
    found = objects(guesses, [0.9, 0.8, 0.7, 0.6, 0.5, 0.2, 0.1], images=[0, 0, 0, 0, 1, 1, 1], ids=(1, 2))
    report = score(truth, found)
    assert (report.best_threshold, report.count, report.count_error) == (0.5, 5, 0.5)
    assert (report.precision, report.recall, report.f1) == pytest.approx((3 / 5, 3 / 4, 6 / 9))
    covered = 100 + 80 + 50 + 100  # the second detection of the first square earns nothing
    pixels = report.pixel_precision, report.pixel_recall, report.pixel_f1
    assert pixels == pytest.approx((covered / 500, covered / 400, covered / 450))


def test_a_threshold_never_separates_equal_scores():
    truth = objects([square(0), square(50)])
    found = objects([square(0), square(50), square(200), square(300), square(400)], [0.9, 0.4, 0.4, 0.4, 0.4])
    assert score(truth, found).best_threshold == 0.9


def test_crowds_and_ignored_objects_count_neither_way():
    truth = objects([square(0), square(100, 60), square(200), square(300)], crowd=[1], ignore=[2, 3])
    report = score(truth, objects([square(90), square(110), square(200), square(0)], [0.9, 0.8, 0.7, 0.6]))
    assert (report.objects, report.count, report.count_error) == (1, 1, 0)
    assert [report.ap, report.voc07, report.voc12, report.f1, report.pixel_f1] == pytest.approx([1] * 5)


def test_heading_error_wraps_and_counts_flips():
    truth = objects([(100 * i, 0, 40, 16, math.radians(179)) for i in range(4)])
    found = objects([(100 * i, 0, 40, 16, math.radians(a)) for i, a in enumerate((-179, 178, 175, -1))], [1] * 4)
    assert score(truth, found).heading_error is None
    for report in (score(truth, found, heading=True), evaluate(truth, replace(found, heading=True))):
        assert (report.heading_error, report.heading_flips) == pytest.approx((3, 0.25))
        assert "25.0%" in report.table()


@pytest.mark.parametrize(("true_boxes", "boxes", "ap"), [([], [], None), ([square(0)], [], 0), ([], [square(0)], None)])
def test_nothing_is_a_valid_result(true_boxes, boxes, ap):
    truth, found = objects(true_boxes), objects(boxes, [0.9] * len(boxes))
    report = score(truth, found, heading=True)
    assert json.loads(json.dumps(report.as_dict(), allow_nan=False))["AP"] == ap
    assert "nan" not in report.table()
    assert average_precision(truth, found).ap == 0


def test_one_scene_has_no_cap_on_detections():
    boxes = [(x * 60, y * 60, 40, 16, x + y) for x in range(330) for y in range(330)]
    report = score(objects(boxes), objects(boxes, np.linspace(1, 0.1, len(boxes))))
    assert (report.ap, report.count) == (1, 108_900)


def test_the_box_form_of_a_result_file_can_be_stated(tmp_path):
    results = [{"image_id": 1, "category_id": 1, "bbox": [50, 40, 60, 12, 0.5], "score": 0.9}]
    (path := tmp_path / "results.json").write_text(json.dumps(results))
    truth = objects([(50, 40, 60, 12, 0.5)])
    assert [evaluate(truth, path, detections_box_form=form).ap for form in ("mmrotate", "odtk")] == [1, 0]
