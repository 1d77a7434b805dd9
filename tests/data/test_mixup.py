import numpy as np
import pytest
import torch

from odtk.data.mixup import blend, mix, splice


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32])
def test_a_blended_sample_shows_and_lists_the_objects_of_both(dtype):
    pixels = torch.tensor([255, 10, 20, 30, 201]).view(5, 1, 1, 1).to(dtype)
    objects = torch.tensor([[n, 0, 0, 0, 0, 0, n] for n in range(5)], dtype=torch.float32)
    assert blend(pixels, objects, 1)[:, [0, 6]].tolist() == [[0, 0], [1, 1], [2, 2], [3, 3], [4, 4], [4, 0]]
    assert pixels.flatten().tolist() == [228, 10, 20, 30, 201]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_spliced_sample_lists_what_shows_and_ignores_what_is_cut(axis):
    pixels = torch.arange(2).view(2, 1, 1, 1).repeat(1, 30, 30, 1)
    objects = torch.tensor([[at, at, 4, 4, 0, 7 + image, image] for image in (0, 1) for at in (5, 15, 25.0)])
    spliced = splice(pixels, objects, 0, 1, axis, 15)
    assert spliced[spliced[:, 6] == 0][:, [0, 5]].tolist() == [[5, 7], [15, -1], [15, -1], [25, 8]]
    assert torch.equal(spliced[spliced[:, 6] == 1], objects[3:])
    assert pixels[0, ..., 0].float().mean(axis).tolist() == [0] * 15 + [1] * 15


def test_no_share_changes_nothing():
    pixels, objects = torch.rand(6, 4, 4, 1), torch.rand(3, 7)
    before = pixels.clone()
    assert torch.equal(mix(pixels, objects, 0, np.random.default_rng(0)), objects)
    assert torch.equal(pixels, before)
