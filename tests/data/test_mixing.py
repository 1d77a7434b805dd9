import pytest
import torch

from odtk.data.mixing import mix


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32])
def test_a_mixed_sample_shows_and_lists_the_objects_of_both(dtype):
    pixels = torch.tensor([255, 10, 20, 30, 201]).view(5, 1, 1, 1).to(dtype)
    objects = torch.tensor([[n, 0, 0, 0, 0, 0, n] for n in range(5)], dtype=torch.float32)
    mixed = mix(pixels, objects, 0.3)
    assert pixels.flatten().tolist() == [228, 10, 20, 30, 201]
    assert mixed[:, [0, 6]].tolist() == [[0, 0], [1, 1], [2, 2], [3, 3], [4, 4], [4, 0]]
