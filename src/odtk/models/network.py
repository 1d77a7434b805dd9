"""A whole model: pixels in, undecoded outputs out, whatever the architecture."""

import torch
from torch import Tensor, nn

from odtk.models.anchors import AnchorCoder
from odtk.models.backbones import RANDOM, Backbone
from odtk.models.cells import CellCoder
from odtk.models.coder import Coder, Outputs
from odtk.models.pyramid import PRESETS, Pyramid
from odtk.models.retinanet import RetinaNet
from odtk.spec import ModelSpec


def build_body(spec: ModelSpec, backbone_weights: str = RANDOM) -> nn.Module:
    """The layers: normalised images (B, C, H, W) to a list of output maps."""
    if spec.arch == "retinanet":
        return RetinaNet(spec, backbone_weights)
    backbone = Backbone(spec.backbones[0], spec.input.bands, backbone_weights)
    return Pyramid(backbone, PRESETS[spec.arch], len(spec.categories), CellCoder(spec).values)


class Network(nn.Module):
    """`body` is from `build_body`, or its folded form."""

    gain: Tensor
    shift: Tensor

    def __init__(self, spec: ModelSpec, body: nn.Module) -> None:
        super().__init__()
        self.spec, self.body = spec, body
        self.coder: Coder = AnchorCoder(spec) if spec.arch == "retinanet" else CellCoder(spec)
        # Repeated along a run of pixels, because broadcasting over so few as three bands does not vectorise.
        mean, std = (torch.tensor(each).repeat(spec.input.multiple) for each in (spec.input.mean, spec.input.std))
        self.register_buffer("gain", 1 / std, persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Pixels (B, H, W, C), in their own type and range, to the body's input."""
        rows = pixels.reshape(-1, self.gain.shape[0])
        rows = rows if rows.is_cuda and rows.dtype == torch.uint8 else rows.float()  # a GPU converts as it reads
        return torch.addcmul(self.shift, rows, self.gain).view(pixels.shape).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> Outputs:
        return self.coder.flatten(self.body(self.normalise(pixels)))
