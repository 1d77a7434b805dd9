"""NVIDIA's RetinaNet as a `ModelFamily`, with the defaults of NVIDIA's ODTK."""

from collections.abc import Mapping

from msgspec.structs import replace
from torch import Tensor, nn

from odtk.models.coder import Targets
from odtk.models.defaults import RecipeDefaults
from odtk.models.retinanet.anchors import AnchorCoder
from odtk.models.retinanet.model import RetinaNet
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
        """NVIDIA's square, enlarged where a resized image would not fit in it: a 16:9 frame becomes 1333 wide."""
        side = spec.padded(max(NVIDIA_EXPORT_SIDE, (spec.resize and spec.max_size) or 0))
        return Size(side, side)

    def adjust_targets(self, body: nn.Module, targets: Targets, transforms: Tensor) -> Targets:
        return targets

    def to_inference_weights(self, weights: Mapping[str, Tensor], spec: ModelSpec) -> dict[str, Tensor]:
        return dict(weights)

    to_training_weights = to_inference_weights

    def transfer_weights(
        self, fresh: Mapping[str, Tensor], spec: ModelSpec, source: Mapping[str, Tensor], source_spec: ModelSpec
    ) -> dict[str, Tensor]:
        """The last box layer is kept if the anchors are the same, and the last class layer if the classes are too."""
        left_fresh = []
        if _anchor_layout(spec) != _anchor_layout(source_spec):
            left_fresh = [CLASS_OUTPUT_LAYER, BOX_OUTPUT_LAYER]
        elif spec.names != source_spec.names:
            left_fresh = [CLASS_OUTPUT_LAYER]
        return dict(fresh) | {
            name: value
            for name, value in source.items()
            if name in fresh and value.shape == fresh[name].shape and name.rpartition(".")[0] not in left_fresh
        }


def _anchor_layout(spec: ModelSpec) -> object:
    """What gives the channels of the last layers their meaning. The IoU thresholds only affect training."""
    return spec.rotated, spec.anchors and replace(spec.anchors, ious=(0, 0))
