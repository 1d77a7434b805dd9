import cv2
import numpy as np
import pytest
import tifffile

from odtk import Detector, OdtkError
from odtk.images import ground_resolution, write_image
from odtk.inference.scaling import Method
from odtk.spec import Resolution
from tests.blobs import Blobs, assert_same_objects, paint, scatter
from tests.geotiffs import write_geotiff

SIDE, LENGTH = 256, 40
TRAINED = Resolution(SIDE, (SIDE, SIDE), sharpness=0.0)


class Picky(Blobs):
    """Like a trained model, it is sure only of objects about as long as those that it learnt."""

    def __init__(self, resolution=TRAINED, **options):
        super().__init__(resolution=resolution, **options)

    def _find(self, image, score_threshold):
        found = super()._find(image, 0)
        misfit = np.abs(np.log(found.boxes[:, 2:4].max(1) / (0.85 * LENGTH)))
        found.scores[:] = np.maximum(0.9 - misfit, 0.1)
        return found[found.scores > score_threshold]


def photo(factor, seed=0):
    boxes = scatter(SIDE, SIDE, LENGTH, seed) * (factor, factor, factor, factor, 1)
    return paint(round(SIDE * factor), round(SIDE * factor), boxes), boxes


def scene(factor, seed=0):
    boxes = scatter(round(SIDE * factor), round(SIDE * factor), LENGTH, seed)
    return paint(round(SIDE * factor), round(SIDE * factor), boxes), boxes


@pytest.mark.parametrize("fixed_size", [None, (SIDE, SIDE)], ids=["checkpoint", "export"])
@pytest.mark.parametrize("factor", [0.5, 2, 6])
@pytest.mark.parametrize(("make", "method"), [(photo, Method.FIT), (scene, Method.PIXELS)])
def test_photos_are_resized_and_scenes_keep_their_scale(make, method, factor, fixed_size, tmp_path):
    image, boxes = make(factor)
    write_image(tmp_path / "a.png", image)
    detector = Detector(Picky(fixed_size=fixed_size))
    for found in (detector(image), *detector.stream(tmp_path)):
        assert_same_objects(found, boxes, 0.7 if factor > 1 else 0.55)  # a box 7 px wide is painted coarsely
    assert detector.scalings == {method: 2}


def test_an_image_like_the_training_images_runs_once():
    runtime = Picky()
    Detector(runtime)(photo(1.125)[0])
    assert runtime.shapes == [(1, 288, 288)]


@pytest.mark.parametrize(("scaling", "side"), [("fit", SIDE), ("pixels", 2 * SIDE), ("training", 2 * SIDE)])
def test_scaling_overrides_the_choice(scaling, side):
    runtime = Picky()
    Detector(runtime, scaling=scaling)(photo(2)[0])
    assert runtime.shapes == [(1, side, side)]


def test_a_model_that_recorded_no_resolution_keeps_its_scale():
    runtime = Picky(None, scale=0.5)
    Detector(runtime)(photo(6)[0])
    assert runtime.shapes == [(1, 3 * SIDE, 3 * SIDE)]


@pytest.mark.parametrize("score_threshold", [0.0, 0.85])
def test_the_choice_does_not_depend_on_the_threshold(score_threshold):
    detector = Detector(Picky(), score_threshold)
    found = detector(scene(3)[0])
    assert detector.scalings == {Method.PIXELS: 1} and found.scores.min() > score_threshold


@pytest.mark.parametrize(("first", "then"), [(photo, scene), (scene, photo)])
def test_a_run_of_one_kind_saves_a_pass_and_does_not_mislead(first, then):
    runtime = Picky()
    detector = Detector(runtime)
    for seed in range(5):
        detector(first(3, seed)[0])
    assert len(runtime.shapes) == 3 * 2 + 2
    image, boxes = then(3)
    assert_same_objects(detector(image), boxes, 0.7)


def test_a_video_keeps_its_scale_through_empty_frames():
    runtime = Picky()
    detector, empty = Detector(runtime).for_video(), paint(3 * SIDE, 3 * SIDE, [])
    for frame in [empty, *(photo(3, seed)[0] for seed in range(3))]:
        detector(frame)
    runtime.shapes.clear()
    detector(empty)
    assert runtime.shapes == [(1, SIDE, SIDE)]


def test_enlarged_noise_is_not_searched_for_objects():
    rng = np.random.default_rng(0)
    image, boxes = photo(1)
    noisy = np.maximum(image, rng.integers(0, 100, image.shape, np.uint8))
    runtime = Picky(Resolution(SIDE, (SIDE, SIDE), sharpness=0.7))
    found = Detector(runtime)(cv2.resize(noisy, None, fx=4, fy=4))
    assert runtime.shapes == [(1, SIDE, SIDE)]
    assert_same_objects(found, boxes * (4, 4, 4, 4, 1), 0.7)


def test_a_georeferenced_image_is_scaled_by_its_metres_per_pixel(tmp_path):
    image, boxes = photo(3)
    metres = ground_resolution(path := write_geotiff(tmp_path / "a.tif", image))
    runtime = Picky(Resolution(999, (999, 999), 0.0, metres_per_pixel=3 * metres))
    detector = Detector(runtime)
    assert_same_objects(detector(path), boxes, 0.7)
    assert (runtime.shapes, detector.scalings) == ([(1, SIDE, SIDE)], {Method.GROUND: 1})

    runtime = Picky()  # its training images were not georeferenced, but a map is never a photo
    Detector(runtime)(path)
    assert runtime.shapes == [(1, 3 * SIDE, 3 * SIDE)]

    with pytest.raises(OdtkError, match="enlarged 1000 times"):
        Detector(Picky(Resolution(SIDE, (SIDE, SIDE), 0.0, metres_per_pixel=metres / 1000)))(path)


def test_a_margin_of_nodata_does_not_make_a_photo(tmp_path):
    image, boxes = photo(2)
    framed, nodata_tag = np.pad(image, ((0, 99), (0, 99), (0, 0)), constant_values=255), (42113, "s", 0, "255")
    tifffile.imwrite(path := tmp_path / "a.tif", framed, photometric="rgb", extratags=[nodata_tag])
    detector = Detector(Picky(), 0.05)
    for found in (detector(path), *detector.stream([path])):
        assert_same_objects(found, boxes)
    assert detector.scalings == {Method.PIXELS: 2}


def test_bad_choices():
    with pytest.raises(OdtkError, match="choose from auto"):
        Detector(Picky(), scaling="photo")
    with pytest.raises(OdtkError, match="not both"):
        Detector(Picky(), scaling="fit", resize=100)


def test_a_scene_is_not_shrunk_for_slightly_higher_scores():
    class LikesSmallObjects(Blobs):
        def _find(self, image, score_threshold):
            found = super()._find(image, score_threshold)
            found.scores[:] = np.where(found.boxes[:, 2:4].max(1) < LENGTH * 0.6, 0.85, 0.8)
            return found

    detector = Detector(LikesSmallObjects(resolution=TRAINED))
    for seed in range(14):
        detector(scene(2, seed)[0])
    assert detector.scalings == {Method.PIXELS: 14}
    assert len(detector.runtime.shapes) == 12 * 2 + 2  # a long run of narrow wins saves the second pass too


def test_a_reused_buffer_with_nodata_gives_each_frames_own_boxes():
    def camera(buffer):
        for x in range(60, 120, 10):
            buffer[:] = paint(2 * SIDE, 2 * SIDE, [[x, 80, 40, 20, 0]])
            buffer[-20:] = np.nan
            yield buffer

    results = Detector(Picky(dtype="float32")).stream(camera(np.zeros((2 * SIDE, 2 * SIDE, 3), np.float32)))
    assert [each.boxes[0, 0] for each in results] == pytest.approx(range(60, 120, 10), abs=0.6)
