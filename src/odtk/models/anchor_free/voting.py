"""Box voting: averaging a cell's box with those of its neighbours that see the same object, whose errors partly cancel.

Its cost follows the number of candidates, and it needs only operators that ONNX and TensorRT have.
"""

import torch
from torch import Tensor, nn

from odtk.models.anchor_free.coder import BASE_SIDE, STRIDES
from odtk.models.coder import HeadOutputs, regression_at

_NEIGHBOURS, _MIDDLE = 9, 4  # the 3 x 3 cells that vote, and the candidate's own among them


class Voting(nn.Module):
    shifts: Tensor  # (9, D): added to a neighbour's regression outputs, gives the same box as seen from the middle cell

    def __init__(self, regression_size: int) -> None:
        super().__init__()
        shifts = torch.zeros(_NEIGHBOURS, regression_size)
        shifts[:, :2] = torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2)
        self.register_buffer("shifts", shifts, persistent=False)

    def forward(self, outputs: HeadOutputs, locations: Tensor, labels: Tensor) -> Tensor:
        """(B, N) cells and their classes to (B, N, D): the neighbours' mean regression outputs, weighted by score."""
        height, width = (side * STRIDES[0] for side in outputs.shapes[0])
        x, y, stride = outputs.priors[locations].split(1, -1)
        across, down = self.shifts[:, 0], self.shifts[:, 1]
        x, y = x + across * stride, y + down * stride
        on_map = (((x - width / 2).abs() < width / 2) & ((y - height / 2).abs() < height / 2)).float()
        cells = locations[..., None] + ((down * (width / stride).round() + across) * on_map).long()

        votes = regression_at(outputs, cells.flatten(1)).reshape(*cells.shape, self.shifts.shape[1]) + self.shifts
        own = votes[:, :, _MIDDLE : _MIDDLE + 1]
        # A centre within half the short side lies inside the box, so it is never that of the next object in a row.
        radius = torch.minimum(own[..., 2], own[..., 3]).exp() * (BASE_SIDE / 2)
        apart = votes[..., :2] - own[..., :2]
        same_object = ((apart * apart).sum(-1) <= radius * radius).float() * on_map
        indices = cells * int(outputs.logits.shape[2]) + labels[..., None]
        scores = outputs.logits.flatten(1).gather(1, indices.flatten(1)).reshape(cells.shape).sigmoid()
        weights = (same_object * (scores + 1e-9))[..., None]
        return (weights * votes).sum(2) / weights.sum(2)
