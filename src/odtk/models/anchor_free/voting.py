"""Averaging a cell's box with those of its neighbours that see the same object, whose errors partly cancel."""

import torch
from torch import Tensor, nn

from odtk.models.anchor_free.assigner import STRIDES
from odtk.models.anchor_free.coder import BASE_SIDE
from odtk.models.coder import HeadOutputs, regression_at


class Voting(nn.Module):
    """Its cost follows the candidates, and it needs only operators that ONNX and TensorRT have."""

    shifts: Tensor

    def __init__(self, values: int) -> None:
        super().__init__()
        shifts = torch.zeros(9, values)  # what turns a neighbour's values into the same box seen from the middle cell
        shifts[:, :2] = torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2)
        self.register_buffer("shifts", shifts, persistent=False)

    def forward(self, outputs: HeadOutputs, places: Tensor, labels: Tensor) -> Tensor:
        """(B, N) cells and their classes to (B, N, D): the mean of 3 x 3 cells' values, weighted by their scores."""
        height, width = (side * STRIDES[0] for side in outputs.shapes[0])
        x, y, stride = outputs.priors[places].split(1, -1)
        across, down = self.shifts[:, 0], self.shifts[:, 1]
        x, y = x + across * stride, y + down * stride
        on_map = (((x - width / 2).abs() < width / 2) & ((y - height / 2).abs() < height / 2)).float()
        cells = places[..., None] + ((down * (width / stride).round() + across) * on_map).long()

        values = regression_at(outputs, cells.flatten(1)).reshape(*cells.shape, self.shifts.shape[1]) + self.shifts
        own = values[:, :, 4:5]
        # A centre this near lies inside the box, so it is never that of the next object in a tight row.
        reach = torch.minimum(own[..., 2], own[..., 3]).exp() * (BASE_SIDE / 2)
        apart = values[..., :2] - own[..., :2]
        same = ((apart * apart).sum(-1) <= reach * reach).float() * on_map
        slots = cells * int(outputs.logits.shape[2]) + labels[..., None]
        scores = outputs.logits.flatten(1).gather(1, slots.flatten(1)).reshape(cells.shape).sigmoid()
        weights = (same * (scores + 1e-9))[..., None]
        return (weights * values).sum(2) / weights.sum(2)
