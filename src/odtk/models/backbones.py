"""Any timm model as a source of feature maps at strides 8, 16 and 32."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from odtk.errors import OdtkError

IMAGENET, RANDOM = "imagenet", "random"
NVIDIA_NAMES = {
    "ResNet18FPN": "resnet18.a1_in1k",
    "ResNet34FPN": "resnet34.a1_in1k",
    "ResNet50FPN": "resnet50.a1_in1k",
    "ResNet101FPN": "resnet101.a1_in1k",
    "ResNet152FPN": "resnet152.a1_in1k",
    "ResNeXt50_32x4dFPN": "resnext50_32x4d.a1_in1k",
    "ResNeXt101_32x8dFPN": "resnext101_32x8d.tv_in1k",
    "MobileNetV2FPN": "mobilenetv2_100.ra_in1k",
}

# timm warns that the classifier's weights, which a feature extractor has no layers for, were left over.
logging.getLogger("timm.models._builder").addFilter(
    lambda record: not record.getMessage().startswith("Unexpected keys")
)


def timm_features(name: str, bands: int, weights: str) -> Any:
    """timm's feature extractor for `name`, its own or NVIDIA's. `weights` is IMAGENET, RANDOM or the path of a file."""
    import timm  # two seconds, which inference on a folded network never pays

    timm_name = NVIDIA_NAMES.get(name, name)
    if not timm.is_model(timm_name):
        raise OdtkError(
            f"--backbone {name}: neither one of timm.list_models(pretrained=True) nor of {', '.join(NVIDIA_NAMES)}"
        )
    local = weights not in (IMAGENET, RANDOM)
    if local and not Path(weights).is_file():
        raise OdtkError(f"--backbone-weights {weights}: no such file")
    try:
        return timm.create_model(
            timm_name,
            pretrained=weights != RANDOM,
            pretrained_cfg_overlay={"file": weights} if local else None,
            features_only=True,
            in_chans=bands,
        )
    except Exception as error:  # the hub's client, torch and safetensors share no narrower class
        reason = str(error).partition("\n")[0][:200]
        if weights == IMAGENET:
            raise OdtkError(
                f"could not get the ImageNet weights of {name} from huggingface.co ({reason}). Pass a local copy with "
                f"--backbone-weights FILE, or start from random weights with --backbone-weights {RANDOM}"
            ) from error
        raise OdtkError(f"could not build {name} with --backbone-weights {weights}: {reason}") from error


class Backbone(nn.Module):
    """The last map at each of `strides`, finest first. `channels` lists their depths."""

    def __init__(self, name: str, bands: int, weights: str, strides: tuple[int, ...] = (8, 16, 32)) -> None:
        super().__init__()
        self.features = timm_features(name, bands, weights)
        last_at = {stride: index for index, stride in enumerate(self.features.feature_info.reduction())}
        if not set(strides) <= set(last_at):
            raise OdtkError(f"--backbone {name}: has maps at strides {list(last_at)}, but {list(strides)} are needed")
        self.taken = [last_at[stride] for stride in strides]
        self.depth_last = getattr(self.features, "output_fmt", "NCHW") == "NHWC"
        stages = getattr(self.features, "blocks", None)
        if isinstance(stages, nn.Sequential) and [type(each).__name__ for each in stages[-1].children()] == [
            "ConvBnAct"
        ]:
            stages[-1] = nn.Identity()  # MobileNets end by widening for the classifier, which a detector does not need
        try:
            with torch.no_grad():
                self.channels = [each.shape[1] for each in self.eval()(torch.zeros(1, bands, 64, 96))]
        except (AssertionError, RuntimeError) as error:
            raise OdtkError(f"--backbone {name}: takes one image size only, and a detector needs any") from error
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.features(images)
        return [maps[i].permute(0, 3, 1, 2) if self.depth_last else maps[i] for i in self.taken]
