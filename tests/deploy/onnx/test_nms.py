"""The graph's NMS against greedy NMS on Shapely's polygons, or on odtk's own where there are thousands of boxes."""

import numpy as np
import pytest
import shapely
from shapely import affinity

import odtk
from odtk.deploy.onnx.builder import Graph, Value, as_model, declare
from odtk.deploy.onnx.nms import decode_and_suppress
from odtk.inference.runtimes.onnx import open_session


def run(boxes, scores, iou=0.5, capacity=1000):
    """Boxes (B, N, 5) and scores (B, N, classes) to each image's kept rows, and whether it overflowed."""
    graph, boxes = Graph(), boxes.astype(np.float32)
    logits = np.log(scores / (1 - scores)).astype(np.float32)
    table, overflow = decode_and_suppress(
        Value(graph, "logits"),
        lambda locations, _: Value(graph, "boxes").gather_rows(locations),
        location_count=scores.shape[1],
        class_count=scores.shape[2],
        score_threshold=0.05,
        iou_threshold=iou,
        capacity=capacity,
    )
    given = {"logits": logits, "boxes": boxes}
    inputs = [declare(name, np.float32, ["B", *each.shape[1:]]) for name, each in given.items()]
    outputs = [graph.output("table", table, np.float32, None), graph.output("overflow", overflow, bool, None)]
    model = as_model(graph.finish(inputs, outputs))
    tables, overflows = open_session(model.SerializeToString(), "cpu").run(None, given)
    for each in tables:
        assert not each[np.count_nonzero(each[:, 5]) :].any()
    return [each[each[:, 5] > 0] for each in tables], overflows.tolist()


def clusters(rng, objects, each, side=1024, noise=1.0):
    centres = np.c_[
        rng.uniform(0, side, (objects, 2)), rng.uniform((20, 4), (70, 30), (objects, 2)), rng.uniform(-4, 4, objects)
    ]
    boxes = np.repeat(centres, each, 0) + rng.normal(size=(objects * each, 5)) * (2, 2, 2, 0.5, 0.1) * noise
    boxes[:, 2:4] = np.abs(boxes[:, 2:4])
    return boxes.astype(np.float32)


def distinct(rng, *shape):
    return rng.permutation(np.linspace(0.06, 0.99, np.prod(shape))).reshape(shape)


def by_shapely(boxes, scores, threshold):
    kept = []
    for flat in np.argsort(-scores.ravel()):
        location, label = divmod(flat, scores.shape[1])
        x, y, w, h, theta = boxes[location].tolist()
        shape = affinity.rotate(shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), theta, use_radians=True)
        rivals = [other for other, row in kept if row[6] == label]
        shared = shapely.area(shapely.intersection(shape, rivals))
        if not (shared > threshold * (shape.area + shapely.area(rivals) - shared)).any():
            kept.append((shape, [*boxes[location], scores[location, label], label]))
    return np.array([row for _, row in kept])


@pytest.mark.parametrize(("threshold", "classes"), [(0.5, 1), (0.5, 2), (0.1, 1), (0.0, 1), (0.8, 1)])
def test_matches_greedy_nms_on_polygons(threshold, classes):
    rng = np.random.default_rng(classes)
    boxes, scores = clusters(rng, 10, 20, side=150, noise=2), distinct(rng, 200, classes)
    (kept,), overflow = run(boxes[None], scores[None], threshold)
    np.testing.assert_allclose(kept, by_shapely(boxes, scores, threshold), atol=1e-5)
    assert overflow == [False]


def test_an_empty_frame_shares_a_batch_with_500_objects():
    rng = np.random.default_rng(0)
    boxes, scores = clusters(rng, 500, 10, noise=0.4), distinct(rng, 5000, 1)
    (none, many), overflow = run(np.stack([boxes, boxes]), np.stack([scores * 0.01, scores]))
    assert len(none) == 0
    assert len(many) > 480
    np.testing.assert_array_equal(many[:, :5], boxes[odtk.nms(boxes, scores[:, 0], 0.5)])
    assert overflow == [False, False]


def test_a_suppressed_box_suppresses_nothing():
    """In a chain where each box overlaps only its neighbours, every other one stays."""
    boxes = np.array([[3.0 * index, 0, 10, 10, 0] for index in range(300)])
    (kept,), _ = run(boxes[None], np.linspace(0.9, 0.1, 300).reshape(1, -1, 1))
    np.testing.assert_array_equal(kept[:, :5], boxes[::2])


def test_copies_with_equal_scores_leave_one():
    (kept,), _ = run(np.tile([5.0, 5, 30, 8, 1], (1, 400, 1)), np.full((1, 400, 1), 0.7))
    assert len(kept) == 1


@pytest.mark.parametrize(("objects", "overflows"), [(20, False), (21, True)])
def test_capacity_keeps_the_best_and_says_so(objects, overflows):
    boxes = np.array([[50.0 * index, 0, 10, 10, 0] for index in range(objects)])
    (kept,), overflow = run(boxes[None], np.linspace(0.9, 0.1, objects).reshape(1, -1, 1), capacity=20)
    np.testing.assert_array_equal(kept[:, :5], boxes[:20])
    assert overflow == [overflows]


def test_too_many_candidates_are_reported():
    _, overflow = run(np.tile([5.0, 5, 30, 8, 1], (1, 400, 1)), np.full((1, 400, 1), 0.7), capacity=2)
    assert overflow == [True]


@pytest.mark.parametrize(("candidates", "overflows"), [(600, False), (4000, True)])
def test_many_classes_go_through_a_shortlist(candidates, overflows):
    rng = np.random.default_rng(0)
    boxes, scores = clusters(rng, 80, 100, noise=0.3), np.full((8000, 80), 0.01)
    chosen, labels, best = (
        rng.permutation(8000)[:candidates],
        rng.choice([3, 79], candidates),
        distinct(rng, candidates),
    )
    scores[chosen, labels] = best
    (kept,), overflow = run(boxes[None], scores[None])
    assert overflow == [overflows]
    if not overflows:
        order = odtk.nms(boxes[chosen], best, 0.5, labels)
        np.testing.assert_allclose(kept, np.c_[boxes[chosen], best, labels][order], atol=1e-5)
