"""Outputs and targets for a model of two classes and an input of 128 x 128."""

import torch

from odtk.models.anchor_free.coder import STRIDES, CellCoder
from odtk.models.coder import Targets
from odtk.spec import Category, InputSpec, ModelSpec


def coder_of(heading=False, rotated=True):
    categories = Category(1, "a"), Category(2, "b")
    return CellCoder(ModelSpec("small", ("any",), categories, InputSpec((128, 128)), rotated, heading))


def blank_maps(coder, batch=1):
    return [torch.zeros(batch, 2 + coder.regression_size, 128 // s, 128 // s, requires_grad=True) for s in STRIDES]


def targets_of(*rows):
    """Each row is a box, its class and its image."""
    rows = torch.tensor(rows, dtype=torch.float32)
    return Targets(rows[:, :5], rows[:, 5].long(), rows[:, 6].long())
