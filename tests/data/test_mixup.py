import numpy as np
import pytest
import torch

from odtk.data.mixup import mix_samples, mixup, mosaic
from odtk.data.objects import Objects


def objects_of(centres, labels, samples):
    boxes = np.array([[x, y, 4, 4, 0] for x, y in centres], np.float32)
    return Objects(boxes, np.array(labels), np.zeros(len(boxes), bool), np.array(samples), np.zeros((len(boxes), 2, 2)))


@pytest.mark.parametrize("convert", [np.uint8, np.uint16, np.float32, lambda x: torch.tensor(x, dtype=torch.uint8)])
def test_a_mixup_sample_shows_and_lists_the_objects_of_both(convert):
    pixels = convert([255, 10, 20, 30, 201]).reshape(5, 1, 1, 1)
    mixed = mixup(pixels, objects_of([(0, 0)] * 5, range(5), range(5)), 1)
    assert (mixed.labels.tolist(), mixed.samples.tolist()) == ([0, 1, 2, 3, 4, 4], [0, 1, 2, 3, 4, 0])
    assert pixels.flatten().tolist() == [228, 10, 20, 30, 201]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mosaic_lists_what_shows_and_ignores_what_the_seam_cuts(axis):
    pixels = np.arange(3).reshape(3, 1, 1, 1) * np.ones((30, 30, 1))
    centres = [np.roll((along, 3), axis) for along in (5, 15, 25)] * 3
    joined = mosaic(pixels, objects_of(centres, np.repeat([7, 8, 9], 3), np.repeat([0, 1, 2], 3)), 0, 1, axis, 15)
    target, source = (joined.select(joined.samples == sample) for sample in (0, 1))
    assert (target.boxes[:, axis].tolist(), target.labels.tolist()) == ([5, 15, 15, 25], [7, 7, 8, 8])
    assert target.ignored.tolist() == [False, True, True, False]
    assert source.boxes[:, axis].tolist() == [5, 15, 25] and not source.ignored.any()
    assert pixels[0, ..., 0].mean(axis).tolist() == [0] * 15 + [1] * 15


@pytest.mark.parametrize(("ratio", "changed"), [(0, 0), (0.25, 6), (1, 8)])
def test_the_ratio_says_how_many_samples_get_each(ratio, changed):
    pixels = np.random.default_rng(0).random((12, 10, 10, 1), np.float32)
    before = pixels.copy()
    mix_samples(pixels, objects_of([(5, 5)], [0], [0]), ratio, np.random.default_rng(0))
    assert (pixels != before).any((1, 2, 3)).tolist() == [True] * changed + [False] * (12 - changed)
