import itertools

import numpy as np
import pytest
import torch

from odtk.detections import Category
from odtk.models.anchor_free.coder import BASE_SIDE, STRIDES
from odtk.models.network import Network
from odtk.spec import InputSpec, ModelSpec

SPEC = ModelSpec("small", ("any",), (Category(1, "a"), Category(2, "b")), InputSpec((64, 96)), False, voting=True)
NETWORK = Network(SPEC, torch.nn.Identity())


def by_loops(grid, stride, row, column, label):
    """One cell's centre and sides, in pixels, from one level's map (2 + 4, rows, columns)."""

    def seen(y, x):
        return np.r_[(np.array([x, y]) + 0.5 + grid[2:4, y, x]) * stride, grid[4:, y, x] + np.log(BASE_SIDE * stride)]

    own, boxes, weights = seen(row, column), [], []
    for y, x in itertools.product(*map(range, grid.shape[1:])):
        if max(abs(y - row), abs(x - column)) <= 1 and np.hypot(*(seen(y, x) - own)[:2]) <= np.exp(own[2:]).min() / 2:
            boxes.append(seen(y, x))
            weights.append(1 / (1 + np.exp(-grid[label, y, x])))
    mean = np.average(boxes, 0, weights)
    return np.r_[mean[:2], np.exp(mean[2:])]


@pytest.mark.parametrize("size", [(32, 32), (64, 96), (96, 32)])
def test_every_cell_of_every_level_against_plain_loops(size):
    rng = np.random.default_rng(0)
    maps = [rng.normal(0, 0.8, (2, 6, size[0] // each, size[1] // each)).astype(np.float32) for each in STRIDES]
    outputs = NETWORK.coder.flatten([torch.from_numpy(each) for each in maps])
    locations = torch.arange(len(outputs.priors)).expand(2, -1)
    boxes = NETWORK.boxes(outputs, locations, torch.tensor([[0], [1]]).expand_as(locations))
    for image in range(2):
        wanted = [
            by_loops(grid[image], stride, *cell, image)
            for grid, stride in zip(maps, STRIDES, strict=True)
            for cell in np.ndindex(grid.shape[2:])
        ]
        np.testing.assert_allclose(boxes[image, :, :4], wanted, rtol=1e-4, atol=1e-3)


def test_neighbours_in_a_tight_row_stay_apart():
    maps = [torch.zeros(1, 6, 64 // each, 96 // each) for each in STRIDES]
    maps[0][0, 3], maps[0][0, 4], maps[0][0, 5] = 3.5 - torch.arange(8.0)[:, None] * 0.99, -1.1, 0.7  # 8 x 48 px bars
    outputs, locations = NETWORK.coder.flatten(maps), torch.arange(36, 48)[None]
    boxes = NETWORK.boxes(outputs, locations, 0 * locations)
    torch.testing.assert_close(boxes[0, :, 0], torch.arange(4.0, 96, 8))


def test_no_candidates():
    outputs = NETWORK.coder.flatten([torch.zeros(1, 6, 64 // each, 96 // each) for each in STRIDES])
    nothing = torch.zeros(1, 0, dtype=torch.int64)
    assert NETWORK.boxes(outputs, nothing, nothing).shape == (1, 0, 5)
