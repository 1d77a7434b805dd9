"""Any timm model as a source of feature maps at strides 8, 16 and 32."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from odtk.errors import OdtkError, option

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
    import timm  # takes two seconds, which inference on a folded network never pays

    timm_name = NVIDIA_NAMES.get(name, name)
    if not timm.is_model(timm_name):
        raise OdtkError(
            f"{option('backbone', name)}: neither one of timm.list_models(pretrained=True) "
            f"nor of {', '.join(NVIDIA_NAMES)}"
        )
    from_file = weights not in (IMAGENET, RANDOM)
    if from_file and not Path(weights).is_file():
        raise OdtkError(f"{option('backbone_weights', weights)}: no such file")
    create = partial(timm.create_model, timm_name, features_only=True, in_chans=bands)

    # timm, the hub's client, torch and safetensors share no class of error. So the cause of a failure is told by
    # whether the layers can be built without their weights.
    weights_error = None
    if weights != RANDOM:
        try:
            return create(pretrained=True, pretrained_cfg_overlay={"file": weights} if from_file else None)
        except MemoryError:
            raise
        except Exception as error:
            weights_error = error
    try:
        features = create(pretrained=False)
    except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError, KeyError) as error:
        raise OdtkError(
            f"{option('backbone', name)}: timm cannot build it as a feature extractor ({_first_line(error)})"
        ) from error
    if weights_error is None:
        return features
    raise OdtkError(_why_no_weights(name, weights, weights_error)) from weights_error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__


def _why_no_weights(name: str, weights: str, error: Exception) -> str:
    reason = _first_line(error)
    if weights != IMAGENET:
        return f"{option('backbone_weights', weights)}: does not hold timm's weights for {name} ({reason})"
    is_download = isinstance(error, OSError) or type(error).__module__.startswith(("huggingface_hub", "http"))
    problem = "could not be downloaded from huggingface.co" if is_download else "could not be loaded"
    return (
        f"the ImageNet weights of {name} {problem} ({reason}). Give a local copy with "
        f"{option('backbone_weights', 'FILE')}, or start from random weights with {option('backbone_weights', RANDOM)}"
    )


def _drop_classifier_widening(features: nn.Module) -> None:
    """MobileNets end with a layer that widens the last map for the classifier, which a detector does not need."""
    stages = getattr(features, "blocks", None)
    if isinstance(stages, nn.Sequential) and [type(each).__name__ for each in stages[-1].children()] == ["ConvBnAct"]:
        stages[-1] = nn.Identity()


class Backbone(nn.Module):
    """Gives the last map at each of `strides`, finest first. `channels` lists how many channels each has."""

    def __init__(self, name: str, bands: int, weights: str, strides: tuple[int, ...] = (8, 16, 32)) -> None:
        super().__init__()
        self.features = timm_features(name, bands, weights)
        last_at = {stride: index for index, stride in enumerate(self.features.feature_info.reduction())}
        if not set(strides) <= set(last_at):
            raise OdtkError(
                f"{option('backbone', name)}: has maps at strides {list(last_at)}, but {list(strides)} are needed"
            )
        self.indices = [last_at[stride] for stride in strides]
        self.channels_last = getattr(self.features, "output_fmt", "NCHW") == "NHWC"
        _drop_classifier_widening(self.features)
        try:
            with torch.no_grad():
                self.channels = [each.shape[1] for each in self.eval()(torch.zeros(1, bands, 64, 96))]
        except (AssertionError, RuntimeError) as error:
            raise OdtkError(
                f"{option('backbone', name)}: takes one image size only, and a detector needs any"
            ) from error
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.features(images)
        return [maps[i].permute(0, 3, 1, 2) if self.channels_last else maps[i] for i in self.indices]
