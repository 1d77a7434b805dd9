import math

import numpy as np
import pytest
import torch

import odtk
from odtk.models.anchor_free.loss import anchor_free_loss
from odtk.models.coder import IGNORE
from tests.models.anchor_free.samples import blank_maps, coder_of, targets_of


def test_the_loss_of_one_cell_against_the_formula():
    """Only the cell at (68, 68) lies in this box. Blank, it proposes a 24 x 24 square that holds all of the box."""
    coder, (w, h, theta) = coder_of(), (10, 5, 0.3)
    loss = anchor_free_loss(coder.flatten(blank_maps(coder)), targets_of([67, 67.5, w, h, theta, 1, 0]), coder)
    iou, target = w * h / 24**2, 0.1
    logits = 2 * (16**2 + 8**2 + 4**2)
    classes = 4 * math.log(2) * ((logits - 1) * 0.5**2 + (0.5 - target) ** 2)
    cos, sin = math.cos(theta), math.sin(theta)
    centre = abs(1 * cos + 0.5 * sin) / w + abs(0.5 * cos - 1 * sin) / 8
    angle = (math.cos(2 * theta) - 0.1) + (math.sin(2 * theta) - 0.1)
    boxes = math.log(24 / w) + math.log(24 / h) + centre + 1.5 * (1 - iou) + 0.5 * angle
    assert [each.item() for each in loss] == pytest.approx([classes, target * boxes, target], rel=1e-5)


@pytest.mark.parametrize(("heading", "sides"), [(False, (60, 5)), (False, (5, 60)), (True, (5, 60)), (False, (3, 2))])
def test_the_loss_leads_from_a_blank_start_to_the_box_and_its_class(heading, sides):
    coder, truth = coder_of(heading), targets_of([61, 66, *sides, 2.2, 1, 1])
    maps = blank_maps(coder, batch=2)
    optimiser = torch.optim.Adam(maps)
    for learning_rate in np.geomspace(0.2, 0.003, 120):
        optimiser.param_groups[0]["lr"] = learning_rate
        optimiser.zero_grad()
        loss = anchor_free_loss(outputs := coder.flatten(maps), truth, coder)
        (loss.classes.sum() + loss.boxes).backward()
        optimiser.step()
    image, best, label = torch.unravel_index(outputs.logits.argmax(), outputs.logits.shape)
    box = coder.decode(outputs.regression[image, best], outputs.priors[best]).detach()
    assert (image, label) == (1, 1) and odtk.box_iou(box[None], truth.boxes) > 0.9


def test_an_ignored_region_is_neither_object_nor_background():
    coder = coder_of()
    outputs = coder.flatten(blank_maps(coder))
    loss = anchor_free_loss(outputs, targets_of([32, 32, 64, 64, 0, IGNORE, 0]), coder)
    (gradient,) = torch.autograd.grad(loss.classes.sum(), outputs.logits)
    assert torch.equal(gradient[0, :, 0] == 0, (outputs.priors[:, :2] < 64).all(1))
    assert loss.normaliser == 0
