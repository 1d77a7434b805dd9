"""A whole model: pixels in, undecoded outputs out, whatever the architecture."""

import torch
from torch import Tensor, nn

from odtk.models.anchor_free.coder import CellCoder
from odtk.models.anchor_free.model import PRESETS, Pyramid
from odtk.models.anchor_free.voting import Voting
from odtk.models.backbones import RANDOM, Backbone
from odtk.models.coder import Coder, HeadOutputs, regression_at
from odtk.models.retinanet.anchors import AnchorCoder
from odtk.models.retinanet.model import RetinaNet
from odtk.spec import ModelSpec


def build_body(spec: ModelSpec, backbone_weights: str = RANDOM) -> nn.Module:
    """The layers: normalised images (B, C, H, W) to a list of output maps."""
    if spec.arch == "retinanet":
        return RetinaNet(spec, backbone_weights)
    backbone = Backbone(spec.backbones[0], spec.input.bands, backbone_weights)
    return Pyramid(backbone, PRESETS[spec.arch], len(spec.categories), CellCoder(spec).values)


class Network(nn.Module):
    """`body` is from `build_body`, or its folded form."""

    mean: Tensor
    gain: Tensor

    def __init__(self, spec: ModelSpec, body: nn.Module) -> None:
        super().__init__()
        self.spec, self.body = spec, body
        self.coder: Coder = AnchorCoder(spec) if spec.arch == "retinanet" else CellCoder(spec)
        self.voting = Voting(CellCoder(spec).values) if spec.voting else None
        self.register_buffer("mean", torch.tensor(spec.input.mean), persistent=False)
        self.register_buffer("gain", 1 / torch.tensor(spec.input.std), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Pixels (B, H, W, C), in their own type and range, to the body's input."""
        run = self.spec.input.multiple  # broadcasting over so few as three bands does not vectorise
        rows = pixels.reshape(-1, run * len(self.mean)).to(torch.float32, copy=True)
        return rows.sub_(self.mean.repeat(run)).mul_(self.gain.repeat(run)).view(pixels.shape).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> HeadOutputs:
        return self.coder.flatten(self.body(self.normalise(pixels)))

    def boxes(self, outputs: HeadOutputs, places: Tensor, labels: Tensor) -> Tensor:
        """The boxes (B, N, 5) of candidates at these places (B, N) and of these classes (B, N)."""
        values = self.voting(outputs, places, labels) if self.voting else regression_at(outputs, places)
        return self.coder.decode(values, outputs.priors[places])
