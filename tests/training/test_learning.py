"""What a briefly trained default model gets right on generated scenes that it has not seen."""

import numpy as np
import pytest

import odtk
from odtk.geometry import wrap_angle
from odtk.scenes import car_park, with_classes, write_dataset
from tests.shapes import arrows, bars, squares


def matched(detector, scenes, threshold=None):
    """Each true box with the detection that overlaps it most, their IoU, and the number of detections."""
    rows, count = [], 0
    for pixels, boxes, _ in scenes:
        found = detector(pixels)
        found = found[found.scores >= (threshold or detector.spec.score_threshold)]
        iou = odtk.box_iou(boxes, found.boxes)
        rows.append((boxes, found.boxes[iou.argmax(1)], iou.max(1)))
        count += len(found)
    return *map(np.concatenate, zip(*rows, strict=True)), count


def degrees_off(truth, found, period):
    return np.degrees(np.abs(wrap_angle(found[:, 4] - truth[:, 4], period)))


def unseen(draw, count, **options):
    return [draw(np.random.default_rng([99, index]), **options) for index in range(count)]


def trained(folder, draw, iters, **settings):
    labels = write_dataset(folder, draw, 80, seed=0)
    result = odtk.train(folder / "m.pth", images=folder / "images", annotations=labels, iters=iters, **settings)
    return odtk.Detector.load(result.model, score_threshold=0.15)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    @with_classes("shape")
    def either(rng):
        return (squares if rng.random() < 0.4 else bars)(rng)

    return trained(tmp_path_factory.mktemp("shapes"), either, 700, scale=1)


def test_tight_rows_of_cars_are_each_counted_once(cars_model):
    truth, _, iou, count = matched(odtk.Detector.load(cars_model), unseen(car_park, 10))
    assert (iou > 0.5).mean() > 0.98
    assert count == pytest.approx(len(truth), rel=0.02)


def test_arrows_get_their_heading_and_keep_the_offset_of_their_labels(tmp_path):
    @with_classes("arrow")
    def offset(rng):
        pixels, boxes, labels = arrows(rng)
        return pixels, np.add(boxes, [1.5, -1, 0, 0, 0]), labels

    truth, found, _, _ = matched(trained(tmp_path, offset, 400, absolute_angle=True), unseen(offset, 30))
    assert np.median(found[:, :2] - truth[:, :2], 0) == pytest.approx(0, abs=0.3)
    errors = degrees_off(truth, found, 2 * np.pi)
    assert np.median(errors) <= 3
    assert (errors > 90).mean() < 0.02


def test_squares_get_their_angle(shapes):
    truth, found, _, _ = matched(shapes, unseen(squares, 20))
    median, nearly_all = np.percentile(degrees_off(truth, found, np.pi / 2), [50, 95])
    assert median < 3 and nearly_all < 8


def test_long_thin_objects_are_not_cut_short(shapes):
    truth, found, _, _ = matched(shapes, unseen(bars, 30))
    long = truth[:, 2] > 12 * truth[:, 3]
    assert np.median(found[long, 2:4].max(1) / truth[long, 2]) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("draw", [squares, bars])
def test_accuracy_has_no_seam_over_a_sweep_of_angles(shapes, draw):
    """A seam would show as wrong angles, lost objects or loose boxes where theta wraps round.

    Bars exactly along an axis have about 0.04 less IoU than others. The median is compared because, in the mean, the
    two or three bars that any short training misses count for as much again.
    """
    medians = []
    for degrees in range(-90, 90, 15):
        truth, found, iou, _ = matched(shapes, unseen(draw, 15, angle=np.radians(degrees)), threshold=0.15)
        assert (iou > 0.5).mean() > 0.85, degrees
        assert np.percentile(degrees_off(truth, found, np.pi / 2), 80) < 3, degrees
        medians.append(np.median(iou))
    assert min(medians) > max(0.75, np.median(medians) - 0.08)
