"""NVIDIA's RetinaNet as a `ModelFamily`, with the defaults of NVIDIA's ODTK."""

from collections.abc import Mapping

from msgspec.structs import replace
from torch import Tensor, nn

from odtk.models.coder import HeadOutputs, Loss, Targets
from odtk.models.defaults import RecipeDefaults
from odtk.models.retinanet.anchors import AnchorCoder
from odtk.models.retinanet.loss import retinanet_loss
from odtk.models.retinanet.model import RetinaNet
from odtk.models.transfer import SourceModel
from odtk.spec import AnchorSpec, InputSpec, ModelSpec, Size

NVIDIA_EXPORT_SIDE = 1280
CLASS_OUTPUT_LAYER, BOX_OUTPUT_LAYER = "cls_head.8", "box_head.8"


class RetinaNetFamily:
    default_backbone = "ResNet50FPN"
    takes_several_backbones = True
    default_anchors: AnchorSpec | None = AnchorSpec()
    tile_size = 1280
    default_input = InputSpec((0, 0), resize=800, max_size=1333, multiple=128)
    votes = False
    loss_has_fixed_shapes = False
    recipe = RecipeDefaults(
        optimiser="sgd",
        learning_rate=0.01,
        weight_decay=1e-4,
        warmup_steps=1000,
        ema=False,
        iters=90_000,
        milestones=(60_000, 80_000),
        val_iters=8000,
        images_per_device=2,
        augment="nvidia",
        jitter_ratios=(0.8, 1.28),  # 640 to 1024 at a `resize` of 800
    )

    def build_body(self, spec: ModelSpec, backbone_weights: str) -> nn.Module:
        return RetinaNet(spec, backbone_weights)

    def build_coder(self, spec: ModelSpec) -> AnchorCoder:
        return AnchorCoder(spec)

    def build_voting(self, spec: ModelSpec) -> None:
        return None

    def default_export_size(self, spec: InputSpec) -> Size:
        """NVIDIA's square, or where a resized 16:9 frame is wider than that, an oblong of at most the same area."""
        if not (spec.resize and spec.max_size and spec.max_size > NVIDIA_EXPORT_SIDE):
            return Size(NVIDIA_EXPORT_SIDE, NVIDIA_EXPORT_SIDE)
        long = spec.padded(spec.max_size)
        short = max(NVIDIA_EXPORT_SIDE**2 // long // spec.multiple * spec.multiple, spec.padded(spec.resize))
        return Size(short, long) if spec.size.height > spec.size.width else Size(long, short)

    def loss(self, outputs: HeadOutputs, targets: Targets, spec: ModelSpec) -> Loss:
        return retinanet_loss(outputs, targets, AnchorCoder(spec))

    def adjust_targets(self, body: nn.Module, targets: Targets, transforms: Tensor) -> Targets:
        return targets

    def to_inference_weights(self, weights: Mapping[str, Tensor], spec: ModelSpec) -> dict[str, Tensor]:
        return dict(weights)

    to_training_weights = to_inference_weights

    def transfer_weights(self, fresh: Mapping[str, Tensor], spec: ModelSpec, source: SourceModel) -> dict[str, Tensor]:
        """The last layers are kept only if the anchors are the same, and of the class layer only the known classes."""
        same_anchors = _anchor_layout(spec) == _anchor_layout(source.spec)
        weights = dict(fresh)
        for name, value in fresh.items():
            layer = name.rpartition(".")[0]
            if layer in (CLASS_OUTPUT_LAYER, BOX_OUTPUT_LAYER) and not same_anchors:
                continue
            if layer == CLASS_OUTPUT_LAYER:  # it has a row for each anchor and class, in that order
                weights[name] = value.clone()
                by_anchor = weights[name].unflatten(0, (-1, len(spec.categories)))
                source_by_anchor = source.weights[name].unflatten(0, (-1, len(source.spec.categories)))
                by_anchor[:, list(source.class_rows)] = source_by_anchor[:, list(source.class_rows.values())]
            else:
                weights[name] = source.weights[name]
        return weights


def _anchor_layout(spec: ModelSpec) -> object:
    """What gives the channels of the last layers their meaning. The IoU thresholds only affect training."""
    return spec.rotated, spec.anchors and replace(spec.anchors, ious=(0, 0))
