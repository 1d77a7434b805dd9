import json

import numpy as np
import pytest
import shapely
import torch

from odtk import OdtkError
from odtk.geometry import best_matches, box_iou, nms, nms_batch, paired_iou, polygon_iou, to_corners
from odtk.geometry.tensors import broadcast_iou
from tests.geometry.samples import clustered, naive_nms, outlines, scattered, shapely_iou

BOX = [0, 0, 4, 2, 0]
PRECISIONS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def test_known_hard_cases(data):
    cases = json.loads((data.parent / "cases" / "iou.json").read_text())
    a, b, expected = (np.array([case[key] for case in cases]) for key in ("a", "b", "iou"))
    in_torch = broadcast_iou(torch.tensor(a), torch.tensor(b))
    for found in (paired_iou(a, b), paired_iou(b, a), box_iou(a, b).diagonal(), in_torch):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("other", "union", "first"),
    [
        ([2, 0, 4, 2, 0], 1 / 3, 1 / 2),
        ([0, 0, 4, 2, np.pi / 2], 1 / 3, 1 / 2),
        ([0, 0, 1, 1, 0.7], 1 / 8, 1 / 8),
        ([0, 0, 8, 10, 0.3], 1 / 10, 1),
        ([2, 0, 2**0.5, 2**0.5, np.pi / 4], 1 / 9, 1 / 8),
        ([4, 0, 4, 2, 0], 0, 0),
        ([0, 0, 0, 1, 0.3], 0, 0),
        ([0, 0, 0, 0, 0], 0, 0),
    ],
)
def test_worked_by_hand(other, union, first):
    assert box_iou([BOX], [other])[0, 0] == pytest.approx(union, rel=1e-12, abs=0)
    assert box_iou([BOX], [other], over="first")[0, 0] == pytest.approx(first, rel=1e-12, abs=0)


def extreme(rng, count):
    """Sides of 1 to 10,000 px, at aspect ratios up to 100."""
    w = 10 ** rng.uniform(0, 4, count)
    h = (w * 10 ** rng.uniform(-2, 2, count)).clip(1, 1e4)
    theta = np.where(rng.random(count) < 0.2, rng.integers(-4, 5, count) * np.pi / 4, rng.uniform(-7, 7, count))
    return np.c_[rng.uniform(0, 1e4, (count, 2)), w, h, theta]


def slid(boxes, along, across=0):
    """Moved by these fractions of their own sides."""
    step = (along * boxes[:, 2] + 1j * across * boxes[:, 3]) * np.exp(1j * boxes[:, 4])
    return boxes + np.c_[step.real, step.imag, np.zeros((len(boxes), 3))]


RELATIONS = {
    "unrelated": lambda a, rng: np.c_[slid(a, *rng.uniform(-1, 1, (2, len(a))))[:, :2], extreme(rng, len(a))[:, 2:]],
    "similar": lambda a, rng: (
        slid(a, *rng.normal(0, 0.2, (2, len(a)))) + rng.normal(0, [0, 0, 0.1, 0.1, 0.05], a.shape)
    ),
    "identical": lambda a, rng: a,
    "all but identical": lambda a, rng: a * rng.normal(1, 1e-7, a.shape),
    "rotated by pi": lambda a, rng: np.add(a, [0, 0, 0, 0, np.pi]),
    "sides swapped": lambda a, rng: np.add(a[:, [0, 1, 3, 2, 4]], [0, 0, 0, 0, np.pi / 2]),
    "touching": lambda a, rng: slid(a, 1, rng.uniform(-1, 1, len(a))),
    "two shared edges": lambda a, rng: slid(a, rng.uniform(-1, 1, len(a))),
    "nested": lambda a, rng: slid(a, 0.25, 0.1) * [1, 1, 0.5, 0.5, 1],
}


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("relation", RELATIONS)
def test_float32_against_shapely(relation, offset):
    rng = np.random.default_rng(0)
    a = np.add(extreme(rng, 300), [offset, -offset, 0, 0, 0])
    a, b = a.astype(np.float32), RELATIONS[relation](a, rng).astype(np.float32)
    origin = np.float64(a) * [1, 1, 0, 0, 0]
    expected = shapely_iou(outlines(a - origin), outlines(b - origin))
    for found in (paired_iou(a, b), paired_iou(b, a), broadcast_iou(torch.tensor(a), torch.tensor(b)).numpy()):
        assert found.dtype == np.float32
        assert 0 <= found.min() <= found.max() <= 1
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    np.testing.assert_allclose(paired_iou(np.float64(a), np.float64(b)), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("over", ["union", "first"])
def test_matrix_against_shapely_with_exact_zeros(over):
    rng = np.random.default_rng(1)
    a, b = scattered(rng, 30, 150), scattered(rng, 40, 150)
    expected, found = shapely_iou(outlines(a)[:, None], outlines(b), over), box_iou(a, b, over=over)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)
    assert ((found == 0) == (expected == 0)).all()


def test_a_small_box_inside_a_huge_one_is_wholly_covered():
    small = scattered(np.random.default_rng(2), 100, 2000, sides=(1, 3)).astype(np.float32)
    assert box_iou(small, np.float32([[1000, 1000, 1e4, 1e4, 0.4]]), over="first").min() > 1 - 1e-6


@PRECISIONS
@pytest.mark.parametrize("span", [50, 400, 3000])
@pytest.mark.parametrize("shape", [(3, 1700), (1700, 3), (200, 1301), (30_000, 2)])
def test_bounds_tests_tiles_and_threads_change_nothing(shape, span, dtype):
    rng = np.random.default_rng(3)
    a, b = (scattered(rng, count, span).astype(dtype) for count in shape)
    pairs = paired_iou(np.repeat(a, len(b), 0), np.tile(b, (len(a), 1)), over="first")
    assert np.abs(box_iou(a, b, over="first").ravel() - pairs).max() < 20 * np.finfo(dtype).eps


def test_kinds_and_precisions():
    boxes = np.array([BOX, [1, 0, 4, 2, 0]])
    big = torch.tensor(boxes * 200)  # areas beyond the range of float16
    frozen = np.float32(boxes)[::-1]
    frozen.flags.writeable = False
    for a, b, dtype in [
        (boxes, boxes.tolist(), np.float64),
        (np.float16(big.numpy()), np.float16(big.numpy()), np.float32),
        (frozen, np.float64(frozen), np.float64),
        (frozen, np.asfortranarray(frozen), np.float32),
        (big.half(), big.bfloat16(), torch.float32),
        (big, big, torch.float32),
        (frozen, torch.tensor(frozen.copy()).double(), torch.float64),
    ]:
        found = box_iou(a, b)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, [[1, 0.6], [0.6, 1]], rtol=1e-6)


def test_empty_input():
    assert (box_iou([], [BOX]).shape, box_iou([BOX], []).shape, paired_iou([], []).shape) == ((0, 1), (1, 0), (0,))
    assert [each.tolist() for each in best_matches([BOX], [])] == [[0], [0], [], []]
    assert [each.tolist() for each in best_matches([], [BOX])] == [[], [], [0], [0]]
    assert nms([], [], 0.5, []).dtype == nms([], [], 0.5).dtype == np.int64
    assert nms_batch([], [], 0.5) == []
    assert polygon_iou([], to_corners([BOX])).shape == (0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: box_iou(BOX, [BOX]), r"a must have shape \(N, 5\), not \(5,\)"),
        (lambda: box_iou([BOX], torch.ones(3, 4)), r"b must have shape \(M, 5\), not \(3, 4\)"),
        (lambda: box_iou([BOX], [BOX, BOX[:4]]), "b must be an array of numbers"),
        (lambda: box_iou([BOX], [BOX, [0, np.nan, 1, 1, 0]]), r"b\[1\] is \[0.0, nan"),
        (lambda: box_iou([[0, 0, 1, 1, np.inf]], []), r"a\[0\] .* finite"),
        (lambda: box_iou([BOX], [BOX], over="second"), "over must be"),
        (lambda: paired_iou([BOX], [[0, 0, -1, 1, 0]]), "not negative"),
        (lambda: paired_iou([BOX], [BOX, BOX]), r"b must have shape \(1, 5\)"),
        (lambda: paired_iou(torch.full((1, 5), np.nan, requires_grad=True), [BOX]), r"a\[0\]"),
        (lambda: best_matches([BOX] * 999 + [[np.nan] * 5], [BOX]), r"anchors\[999\]"),
        (lambda: nms([BOX, [np.nan] * 5], [1, 2], 0.5), r"boxes\[1\]"),
        (lambda: nms([BOX, BOX], [1, np.nan], 0.5), r"scores\[1\] is nan"),
        (lambda: nms([BOX, BOX], [1], 0.5), r"scores must have shape \(2,\)"),
        (lambda: nms([BOX], [1], 50), "from 0 to 1"),
        (lambda: nms([BOX], [1], 0.5, [1, 2]), "labels must have shape"),
        (lambda: nms([BOX], [1], 0.5, [np.nan]), r"labels\[0\]"),
        (lambda: nms_batch([[BOX], [BOX]], [[1], [np.nan]], 0.5), r"image 1: scores\[0\]"),
        (lambda: nms_batch([[BOX], [BOX]], [[1]], 0.5), "2 images"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(OdtkError, match=message):
        call()


@PRECISIONS
@pytest.mark.parametrize(("count", "span"), [(900, 60), (9000, 900)])
def test_best_matches_are_the_first_maxima_of_the_matrix(count, span, dtype):
    rng = np.random.default_rng(4)
    anchors, boxes = (np.tile(scattered(rng, n, span), (2, 1)).astype(dtype) for n in (count, 8))
    boxes[0, :2] = -1e4
    iou = box_iou(anchors, boxes)
    expected = iou.max(1), iou.argmax(1), iou.max(0), iou.argmax(0)
    for found, wanted in zip(best_matches(torch.tensor(anchors), torch.tensor(boxes)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6)


@PRECISIONS
@pytest.mark.parametrize("threshold", [0, 0.3, 0.7, 1])
@pytest.mark.parametrize(
    ("count", "size", "classes"), [(1, 1, 1), (64, 8, 2), (1000, 8, 1), (1000, 30, 7), (1000, 2000, 1)]
)
def test_nms_equals_the_naive_one(count, size, classes, threshold, dtype):
    rng = np.random.default_rng(5)
    boxes, scores = clustered(rng, count, size).astype(dtype), rng.random(count).round(2 if classes > 1 else 9)
    boxes[::97, 2:4] *= 20
    boxes[5::101, 0] = 1e9
    boxes[7::103, 2] = 0
    labels = rng.integers(classes, size=count) if classes > 1 else None
    assert nms(boxes, scores, threshold, labels).tolist() == naive_nms(box_iou(boxes, boxes), scores, threshold, labels)


def test_nms_tie_rules():
    assert nms([BOX] * 3, [1, 2, 2], 0.5).tolist() == [1]
    assert nms([BOX, [0, 0, 2, 2, 0]], [1, 2], 0.5).tolist() == [1, 0]  # an IoU of exactly the threshold stays


@pytest.mark.parametrize(
    "labels", [["car", "bus", "car"], [2**60, 2**60 + 1, 2**60], [-1, 1, -1], torch.tensor([0.5, 1, 0.5])]
)
def test_nms_takes_any_labels(labels):
    assert nms(torch.tensor([BOX] * 3), torch.tensor([1, 2, 3]), 0.5, labels).tolist() == [2, 1]


def test_nms_over_a_batch():
    boxes, scores = np.array([[BOX, BOX]] * 2), np.array([[1, 2], [2, 1]])
    assert [each.tolist() for each in nms_batch(boxes, scores, 0.5, [[0, 0], [0, 1]])] == [[1], [0, 1]]
    assert [each.tolist() for each in nms_batch([boxes[0], []], [scores[0], []], 0.5)] == [[1], []]


@pytest.mark.parametrize("over", ["union", "first"])
def test_polygons_against_shapely(over):
    rng = np.random.default_rng(6)

    def convex(count, corners):
        angles = np.sort(rng.uniform(0, 2 * np.pi, (count, corners))) * rng.choice([-1, 1], (count, 1))
        ring = np.stack([np.cos(angles), np.sin(angles)], -1)
        return ring * rng.uniform(10, 60, (count, 1, 2)) + rng.uniform(0, 80, (count, 1, 2))

    a, b = convex(30, 4), convex(20, 7)
    expected = shapely_iou(shapely.polygons(a)[:, None], shapely.polygons(b), over)
    np.testing.assert_allclose(polygon_iou(a + 1e6, b + 1e6, over=over), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("relation", RELATIONS)
def test_polygons_agree_with_boxes(relation):
    rng = np.random.default_rng(7)
    a = extreme(rng, 100)
    b = RELATIONS[relation](a, rng)
    np.testing.assert_allclose(polygon_iou(to_corners(a), to_corners(b)), box_iou(a, b), rtol=0, atol=1e-9)


def test_odd_polygons():
    square = torch.tensor([[[0, 0], [2, 0], [2, 2], [0, 2]]])
    closed_triangle, line, point = [[0, 0], [2, 0], [2, 2], [0, 0]], [[0, 0], [1, 1], [2, 2], [3, 3]], [[1, 1]] * 4
    assert polygon_iou(square, [closed_triangle, line, point]).tolist() == [[0.5, 0, 0]]
    for bad in ([[0, 0], [2, 2], [2, 0], [0, 2]], [[0, 0], [4, 0], [1, 1], [0, 4]]):
        with pytest.raises(OdtkError, match=r"b\[1\] is not convex"):
            polygon_iou(square, [closed_triangle, bad])
    with pytest.raises(OdtkError, match="at least 3"):
        polygon_iou(square[:, :2], square)
