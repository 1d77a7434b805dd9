import math

import numpy as np
import pytest
import torch

import odtk
from odtk.detections import Category
from odtk.models.anchor_free.assigner import STRIDES, assign
from odtk.models.anchor_free.coder import BASE_SIDE, CellCoder
from odtk.models.coder import IGNORE, Targets
from odtk.spec import InputSpec, ModelSpec


def coder(heading=False):
    return CellCoder(ModelSpec("small", ("any",), (Category(1, "a"),), InputSpec((64, 64)), heading=heading))


def blank_outputs(cells, batch=1, side=128):
    return cells.flatten(
        [torch.zeros(batch, 1 + cells.regression_size, side // s, side // s, requires_grad=True) for s in STRIDES]
    )


def targets(*rows):
    rows = torch.tensor(rows, dtype=torch.float32)
    return Targets(rows[:, :5], rows[:, 5].long(), rows[:, 6].long())


def sweep(w, h):
    theta = torch.linspace(-math.pi, math.pi, 721)
    return torch.column_stack([torch.tensor([[0.0, 0, w, h]]).expand(721, 4), theta])


def decoded(cells, boxes, sides):
    log_sides = (torch.tensor([sides]) / BASE_SIDE).log().expand(len(boxes), 2)
    values = torch.column_stack([torch.zeros(len(boxes), 2), log_sides, cells._angle_vectors(boxes)])
    return cells.decode(values, torch.tensor([0.0, 0, 1]))


@pytest.mark.parametrize("sides", [(20, 20), (21, 20), (20, 25), (60, 10), (5, 100)])
def test_the_wanted_values_decode_to_the_box_at_every_angle_and_never_jump(sides):
    boxes = sweep(*sides)
    assert odtk.geometry.paired_iou(decoded(coder(), boxes, sorted(sides, reverse=True)), boxes).min() > 0.999
    assert coder()._angle_vectors(boxes).diff(dim=0).abs().max() < 0.04


@pytest.mark.parametrize("sides", [(20, 20), (40, 10), (10, 40)])
def test_a_heading_comes_back_whole(sides):
    boxes = sweep(*sides)
    assert (decoded(coder(heading=True), boxes, sides)[:, 4] - boxes[:, 4]).cos().min() > 0.99999


def test_a_wrong_front_leaves_the_box_as_it_is():
    cells, values = coder(heading=True), torch.randn(500, 10, generator=torch.Generator().manual_seed(0))
    other = torch.column_stack([values[:, :8], values[:, 8:].roll(1, 0)])
    boxes = [cells.decode(each, torch.tensor([0.0, 0, 8])) for each in (values, other)]
    assert odtk.geometry.paired_iou(*boxes).min() > 0.999


@pytest.mark.parametrize(("heading", "sides"), [(False, (60, 5)), (False, (5, 60)), (True, (5, 60)), (False, (3, 2))])
def test_the_loss_leads_from_a_blank_start_to_the_box(heading, sides):
    cells, truth = coder(heading), targets([61, 66, *sides, 2.2, 0, 0])
    maps = [torch.zeros(1, 1 + cells.regression_size, 128 // s, 128 // s, requires_grad=True) for s in STRIDES]
    optimiser = torch.optim.Adam(maps)
    for rate in np.geomspace(0.2, 0.003, 120):
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        loss = cells.loss(outputs := cells.flatten(maps), truth)
        (loss.classes.sum() + loss.boxes).backward()
        optimiser.step()
    best = outputs.logits.argmax()
    box = cells.decode(outputs.regression[0, best], outputs.priors[best]).detach()
    assert odtk.box_iou(box[None], truth.boxes) > 0.9


def test_every_object_gets_cells_of_its_own_however_small_or_close():
    row = [[20 + 9 * n, 30, 20, 8, math.pi / 2, 0, 0] for n in range(8)]
    truth = targets(*row, [90, 90, 3, 2, 1, 0, 0], [64, 64, 120, 4, 0.7, 0, 1], [1, 127, 9, 9, 0, 0, 1])
    cell, quality = assign(blank_outputs(coder(), 2), truth, coder().decode)
    taken = (truth.images[:, None] * 10_000 + cell)[quality > 0]
    assert (quality.amax(1) > 0).all()
    assert len(taken.unique()) == len(taken)


def test_an_ignored_region_is_neither_object_nor_background():
    outputs = blank_outputs(coder())
    loss = coder().loss(outputs, targets([32, 32, 64, 64, 0, IGNORE, 0]))
    (pull,) = torch.autograd.grad(loss.classes.sum(), outputs.logits)
    assert torch.equal(pull[0, :, 0] == 0, (outputs.priors[:, :2] < 64).all(1))
    assert loss.weight == 0
