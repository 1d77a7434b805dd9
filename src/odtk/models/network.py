"""A whole model: pixels in, undecoded outputs out, whatever the architecture."""

import torch
from torch import Tensor, nn

from odtk.models.backbones import RANDOM
from odtk.models.coder import HeadOutputs, regression_at
from odtk.models.family import family_of
from odtk.spec import ModelSpec


def build_body(spec: ModelSpec, backbone_weights: str = RANDOM) -> nn.Module:
    """The layers: normalised images (B, C, H, W) to a list of output maps."""
    return family_of(spec).build_body(spec, backbone_weights)


class Network(nn.Module):
    """`body` is from `build_body`, or its folded form."""

    mean: Tensor
    gain: Tensor  # one over the standard deviation

    def __init__(self, spec: ModelSpec, body: nn.Module) -> None:
        super().__init__()
        family = family_of(spec)
        self.spec, self.body = spec, body
        self.coder = family.build_coder(spec)
        self.voting = family.build_voting(spec)
        self.register_buffer("mean", torch.tensor(spec.input.mean), persistent=False)
        self.register_buffer("gain", 1 / torch.tensor(spec.input.std), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Pixels (B, H, W, C), in their own type and range, to the body's input."""
        run = self.spec.input.multiple  # pixels in a row: broadcasting over as few as three bands does not vectorise
        rows = pixels.reshape(-1, run * len(self.mean)).to(torch.float32, copy=True)
        return rows.sub_(self.mean.repeat(run)).mul_(self.gain.repeat(run)).view(pixels.shape).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> HeadOutputs:
        return self.coder.flatten(self.body(self.normalise(pixels)))

    def boxes(self, outputs: HeadOutputs, locations: Tensor, labels: Tensor) -> Tensor:
        """The boxes (B, N, 5) of candidates at these locations (B, N) and of these classes (B, N)."""
        regression = self.voting(outputs, locations, labels) if self.voting else regression_at(outputs, locations)
        return self.coder.decode(regression, outputs.priors[locations])
