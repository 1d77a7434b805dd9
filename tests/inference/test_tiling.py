import itertools

import numpy as np
import pytest

from odtk import Detector
from odtk.inference.tiling import spans
from tests.blobs import Blobs, assert_same_objects, paint, scatter


def test_spans_cover_a_side_and_their_cores_divide_it():
    rng = np.random.default_rng(0)
    for side, tile, overlap, step in zip(*rng.integers((1, 21, 1, 3), (9000, 2100, 600, 8), (2000, 4)).T, strict=True):
        parts = spans(side, tile, overlap, 1 << step)
        assert parts[0].start == 0 and parts[-1].start + parts[-1].length == side
        assert all(0 < each.length <= tile for each in parts)
        for a, b in itertools.pairwise(parts):
            assert b.start < a.core_end == b.core_start < a.start + a.length


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("size", "length", "options"),
    [
        ((2300, 2500), 60, {}),
        ((900, 1100), 60, {"fixed_size": (256, 320)}),
        ((1300, 1500), 120, {"fixed_size": (256, 256), "scale": 0.5}),
        ((700, 600), 40, {"fixed_size": (320, 320), "scale": 1.41}),
        ((1900, 2100), 300, {"fixed_size": (384, 384)}),  # far longer than the overlap
        ((200, 3000), 50, {"fixed_size": (256, 256)}),
    ],
)
def test_each_object_appears_once_and_whole(size, length, options, seed):
    runtime, boxes = Blobs(**options), scatter(*size, length, seed)
    assert_same_objects(Detector(runtime)(paint(*size, boxes)), boxes)
    assert sum(shape[0] for shape in runtime.shapes) > 1


def test_a_long_object_is_whole_wherever_it_crosses_a_seam():
    detector = Detector(Blobs((384, 384)))
    for x in range(170, 830, 17):
        box = [x, 100, 300, 30, 0.2]
        assert_same_objects(detector(paint(200, 1000, [box])), [box], 0.9)


def test_an_empty_scene_and_a_scene_in_a_stream():
    boxes, detector = scatter(600, 600, 50, 0), Detector(Blobs((256, 256)))
    empty, full, small = detector.stream([paint(600, 600, []), paint(600, 600, boxes), paint(64, 64, [])])
    assert empty.boxes.shape == small.boxes.shape == (0, 5)
    assert_same_objects(full, boxes)


@pytest.mark.parametrize("options", [{"scale": 0.3, "fixed_size": (256, 256)}, {"resize": 400}])
def test_a_huge_area_is_shrunk_as_it_is_read(monkeypatch, options):
    monkeypatch.setattr("odtk.inference.predictor.MAX_PREFETCHED_PIXELS", 0)
    monkeypatch.setattr("odtk.images.windows._STRIP_PIXELS", 50_000)
    boxes = scatter(1501, 1703, 180, 0)
    assert_same_objects(Detector(Blobs(**options))(paint(1501, 1703, boxes)), boxes)
