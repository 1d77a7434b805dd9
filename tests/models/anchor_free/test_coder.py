import math

import pytest
import torch

import odtk
from odtk.models.anchor_free.coder import BASE_SIDE
from tests.models.anchor_free.samples import coder_of


def sweep(w, h):
    theta = torch.linspace(-math.pi, math.pi, 721)
    return torch.column_stack([torch.tensor([[0.0, 0, w, h]]).expand(721, 4), theta])


def decoded(coder, boxes, sides):
    log_sides = (torch.tensor([sides]) / BASE_SIDE).log().expand(len(boxes), 2)
    regression = torch.column_stack([torch.zeros(len(boxes), 2), log_sides, coder.encode_angle(boxes)])
    return coder.decode(regression, torch.tensor([0.0, 0, 1]))


@pytest.mark.parametrize("sides", [(20, 20), (21, 20), (20, 25), (60, 10), (5, 100)])
def test_the_encoded_angles_decode_to_the_box_at_every_angle_and_never_jump(sides):
    boxes = sweep(*sides)
    assert odtk.geometry.paired_iou(decoded(coder_of(), boxes, sorted(sides, reverse=True)), boxes).min() > 0.999
    assert coder_of().encode_angle(boxes).diff(dim=0).abs().max() < 0.04


@pytest.mark.parametrize("sides", [(20, 20), (40, 10), (10, 40)])
def test_a_heading_comes_back_whole(sides):
    boxes = sweep(*sides)
    assert (decoded(coder_of(heading=True), boxes, sides)[:, 4] - boxes[:, 4]).cos().min() > 0.99999


def test_a_wrong_front_leaves_the_box_as_it_is():
    coder, regression = coder_of(heading=True), torch.randn(500, 10, generator=torch.Generator().manual_seed(0))
    other = torch.column_stack([regression[:, :8], regression[:, 8:].roll(1, 0)])
    boxes = [coder.decode(each, torch.tensor([0.0, 0, 8])) for each in (regression, other)]
    assert odtk.geometry.paired_iou(*boxes).min() > 0.999
