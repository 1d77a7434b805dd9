from dataclasses import replace

import numpy as np
import pytest

from odtk.data.augment import Augmentation
from odtk.spec import InputSpec
from tests.data.samples import box_frame, centroid, painted


@pytest.mark.parametrize(("scale", "crop"), [(1, 128), (0.43, 64), (1.7, 192), (1, None)])
def test_labels_and_headings_move_exactly_with_the_pixels(dataset_of, batch_of, scale, crop):
    spec = InputSpec((32, 32), scale, mean=(0, 0, 0))
    pixels, objects = batch_of(dataset_of(painted([90.3, 70.6, 50, 20, 0.4])), crop=crop, spec=spec, heading=True)
    checked = 0
    for (x, y, w, h, theta), _, ignored, sample, transform in zip(*objects, strict=True):
        image = pixels[sample] / 255
        if ignored or image[[0, -1]].any() or image[:, [0, -1]].any():
            continue
        front = np.array([np.cos(theta), np.sin(theta)]) * w
        assert centroid(image[..., 0]) == pytest.approx((x, y), abs=0.08)
        assert image[..., 0].sum() == pytest.approx(w * h, rel=0.01)
        assert centroid(image[..., 1]) == pytest.approx((x, y) + front / 4, abs=0.15)
        assert transform @ (np.cos(0.4), np.sin(0.4)) * 50 * scale == pytest.approx(front, abs=1e-3)
        checked += 1
    assert checked > 20


def test_a_box_over_the_images_edge_is_learnt_whole_and_one_cut_by_the_crop_is_ignored(dataset_of, batch_of):
    scene = painted([6, 70, 50, 20, 0.3])
    pixels, objects = batch_of(dataset_of(scene), Augmentation(rotate90_ratio=1, free_rotation_ratio=0.7), batch=300)
    for box, _, ignored, sample, _ in zip(*objects, strict=True):
        red = pixels[sample, ..., 0]
        along, across = box_frame(box, red.shape)
        assert box[2:4] == pytest.approx([50, 20])
        assert not red[(abs(along) > 1.1) | (abs(across) > 1.2)].any()
        assert ignored or red.sum() > 0.8 * scene[0][..., 0].sum()
    assert set(objects.ignored) == {False, True}


def test_after_mixup_and_mosaic_every_object_that_shows_is_labelled(dataset_of, batch_of):
    dataset = dataset_of(painted([90, 70, 30, 14, 0.4]))
    pixels, objects = batch_of(dataset, Augmentation(mixing_ratio=0.3), batch=30, iteration=100)
    assert (np.bincount(objects.samples) == 2).sum() >= 5
    for sample, red in enumerate(pixels[..., 0]):
        unexplained = red > 0
        for box, _, ignored, _, _ in zip(*objects.select(objects.samples == sample), strict=True):
            along, across = np.abs(box_frame(box, red.shape))
            unexplained &= (along > 1.2) | (across > 1.4)
            assert ignored or red[(along < 0.8) & (across < 0.7)].min() >= 127
        assert not unexplained.any()


def test_processes_divide_one_batch_among_them(dataset_of, maker_of):
    maker, cache = maker_of(dataset_of(painted([90, 70, 50, 20, 0.4]), painted([40, 50, 30, 20, 2])), batch=7)
    second = replace(maker, rank=1, processes=2)
    np.testing.assert_array_equal(second.draw(1, cache).pixels, maker.draw(1, cache).pixels[1::2])
    assert second.shard_size == 3
    assert not np.array_equal(maker.draw(0, cache).pixels, maker.draw(1, cache).pixels)
