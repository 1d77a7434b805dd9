"""Everything that differs between architectures, behind one interface.

To add a family, write a class with the members of `ModelFamily` and give it a line in `FAMILIES`.
"""

from collections.abc import Mapping
from typing import Protocol

from torch import Tensor, nn

from odtk.errors import OdtkError
from odtk.models.anchor_free.family import AnchorFreeFamily
from odtk.models.coder import Coder, HeadOutputs, Loss, Targets
from odtk.models.defaults import RecipeDefaults
from odtk.models.retinanet.family import RetinaNetFamily
from odtk.models.transfer import SourceModel
from odtk.spec import AnchorSpec, InputSpec, ModelSpec, Size


class ModelFamily(Protocol):
    """One architecture. Weights are always state dictionaries of the body."""

    default_backbone: str
    takes_several_backbones: bool
    default_anchors: AnchorSpec | None  # None for an anchor-free model
    default_input: InputSpec  # before the data is seen. Without a `resize`, training chooses the scale
    tile_size: int  # the side of the tiles that a large image is cut into, in network pixels
    votes: bool  # whether a new model averages each box with its neighbours' before NMS
    loss_has_fixed_shapes: bool  # `loss` never waits for the device, so a CUDA graph can hold it
    recipe: RecipeDefaults

    def build_body(self, spec: ModelSpec, backbone_weights: str) -> nn.Module:
        """The layers: normalised images (B, C, H, W) to a list of output maps."""

    def build_coder(self, spec: ModelSpec) -> Coder:
        """What turns the output maps into boxes."""

    def build_voting(self, spec: ModelSpec) -> nn.Module | None:
        """What gives each candidate's regression outputs in place of its own location's, if the model votes."""

    def default_export_size(self, spec: InputSpec) -> Size:
        """The input size of an export for which the user gives none."""

    def loss(self, outputs: HeadOutputs, targets: Targets, spec: ModelSpec) -> Loss:
        """The loss of a batch."""

    def adjust_targets(self, body: nn.Module, targets: Targets, transforms: Tensor) -> Targets:
        """The targets as the loss should see them. `transforms` (N, 2, 2) is how augmentation moved each one."""

    def to_inference_weights(self, weights: Mapping[str, Tensor], spec: ModelSpec) -> dict[str, Tensor]:
        """Weights as training holds them, readied for a checkpoint. The given tensors are not changed."""

    def to_training_weights(self, weights: Mapping[str, Tensor], spec: ModelSpec) -> dict[str, Tensor]:
        """The inverse of `to_inference_weights`."""

    def transfer_weights(self, fresh: Mapping[str, Tensor], spec: ModelSpec, source: SourceModel) -> dict[str, Tensor]:
        """For fine-tuning: the `fresh` weights, with all of the source's that mean the same in the new model."""


DEFAULT_ARCH = "small"
NVIDIA_ARCH = "retinanet"  # what NVIDIA's checkpoints hold, and what its backbone names and anchor flags ask for

FAMILIES: dict[str, ModelFamily] = {
    DEFAULT_ARCH: AnchorFreeFamily("mobilenetv4_conv_small.e2400_r224_in1k", channels=48, head_depth=1),
    "large": AnchorFreeFamily("resnet34.a1_in1k", channels=128, head_depth=2, relative_cost=4),
    NVIDIA_ARCH: RetinaNetFamily(),
}


def family_of(model: ModelSpec | str) -> ModelFamily:
    """The family of a model, or of an architecture's name."""
    arch = model if isinstance(model, str) else model.arch
    if arch not in FAMILIES:
        raise OdtkError(f"{arch!r} is not an architecture of this version of odtk, which has {', '.join(FAMILIES)}")
    return FAMILIES[arch]
