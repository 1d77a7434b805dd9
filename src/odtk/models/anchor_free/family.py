"""The anchor-free model as a `ModelFamily`."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from odtk.models.anchor_free.coder import STRIDES, CellCoder
from odtk.models.anchor_free.loss import anchor_free_loss
from odtk.models.anchor_free.model import AnchorFreeBody
from odtk.models.anchor_free.voting import Voting
from odtk.models.backbones import Backbone
from odtk.models.coder import HeadOutputs, Loss, Targets
from odtk.models.defaults import RecipeDefaults
from odtk.models.transfer import SourceModel
from odtk.spec import AnchorSpec, InputSpec, ModelSpec, Size

# Temperature scaling: class logits are multiplied by this on saving. Their ranking does not change. The focal loss
# leaves background at scores of up to 0.14 and clear objects at 0.7, and this moves them to 0.05 and 0.8.
LOGIT_GAIN = 1.6


class AnchorFreeFamily:
    takes_several_backbones = False
    default_anchors: AnchorSpec | None = None
    tile_size = 2048
    default_input = InputSpec((0, 0))
    votes = True
    loss_has_fixed_shapes = True

    def __init__(self, default_backbone: str, channels: int, head_depth: int, relative_cost: float = 1.0) -> None:
        """`channels` is the width of the neck and heads, and `head_depth` the number of convolutions in each head."""
        self.default_backbone, self.channels, self.head_depth = default_backbone, channels, head_depth
        self.recipe = RecipeDefaults(
            optimiser="muon",
            learning_rate=0.002,
            weight_decay=0.05,
            warmup_steps=50,
            ema=True,
            learning_rate_multipliers={"backbone": 0.5, "label_offset": 10.0},
            output_layers=("outputs",),
            relative_cost=relative_cost,
        )

    def build_body(self, spec: ModelSpec, backbone_weights: str) -> nn.Module:
        backbone = Backbone(spec.backbones[0], spec.input.bands, backbone_weights)
        regression_size = CellCoder(spec).regression_size
        return AnchorFreeBody(backbone, self.channels, self.head_depth, len(spec.categories), regression_size)

    def build_coder(self, spec: ModelSpec) -> CellCoder:
        return CellCoder(spec)

    def build_voting(self, spec: ModelSpec) -> Voting | None:
        return Voting(CellCoder(spec).regression_size) if spec.voting else None

    def default_export_size(self, spec: InputSpec) -> Size:
        return spec.size

    def loss(self, outputs: HeadOutputs, targets: Targets, spec: ModelSpec) -> Loss:
        return anchor_free_loss(outputs, targets, CellCoder(spec))

    def adjust_targets(self, body: nn.Module, targets: Targets, transforms: Tensor) -> Targets:
        """Take the learnt label offset, rotated and zoomed as each sample was, off the centres."""
        offsets = (transforms * body.get_parameter("label_offset")).sum(2)
        return targets._replace(boxes=torch.cat([targets.boxes[:, :2] - offsets, targets.boxes[:, 2:]], 1))

    def to_inference_weights(self, weights: Mapping[str, Tensor], spec: ModelSpec) -> dict[str, Tensor]:
        """Apply the temperature scaling, and add the label offset to every predicted centre."""
        return _with_outputs_changed(weights, len(spec.categories), LOGIT_GAIN, weights["label_offset"])

    def to_training_weights(self, weights: Mapping[str, Tensor], spec: ModelSpec) -> dict[str, Tensor]:
        return _with_outputs_changed(weights, len(spec.categories), 1 / LOGIT_GAIN, -weights["label_offset"])

    def transfer_weights(self, fresh: Mapping[str, Tensor], spec: ModelSpec, source: SourceModel) -> dict[str, Tensor]:
        """An output layer has a row for each class, then the regression rows. Those that both models have are kept."""
        classes, source_classes = len(spec.categories), len(source.spec.categories)
        shared = min(CellCoder(each).regression_size for each in (spec, source.spec))
        rows = dict(source.class_rows) | {classes + output: source_classes + output for output in range(shared)}
        weights = dict(fresh)
        for name, value in fresh.items():
            if name.startswith("outputs."):
                weights[name] = value.clone()
                weights[name][list(rows)] = source.weights[name][list(rows.values())]
            else:
                weights[name] = source.weights[name]
        return weights


def _with_outputs_changed(
    weights: Mapping[str, Tensor], classes: int, logit_gain: float, centre_shift: Tensor
) -> dict[str, Tensor]:
    """The weights of a model whose class logits are multiplied by a gain, and whose centres move by (x, y) pixels."""
    changed = dict(weights)
    for level, stride in enumerate(STRIDES):
        weight = changed[f"outputs.{level}.weight"] = weights[f"outputs.{level}.weight"].clone()
        bias = changed[f"outputs.{level}.bias"] = weights[f"outputs.{level}.bias"].clone()
        weight[:classes] *= logit_gain
        bias[:classes] *= logit_gain
        bias[classes : classes + 2] += centre_shift / stride
    return changed
