"""The checkpoints of NVIDIA's ODTK, as a model specification and weights under our names."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from torch import Tensor, nn

from odtk.detections import Category
from odtk.errors import OdtkError
from odtk.models.backbones import NVIDIA_NAMES
from odtk.spec import AnchorSpec, InputSpec, ModelSpec

# A file records no image sizes, so these are NVIDIA's defaults, and a generous guess at the objects'.
INPUT = InputSpec((1280, 1280), resize=800, max_size=1333, multiple=128, object_size=512.0)

_Sizes = Annotated[tuple[Annotated[float, msgspec.Meta(gt=0, le=1e6)], ...], msgspec.Meta(min_length=1)]


class NvidiaFile(msgspec.Struct):
    """The entries that we use. Early files have no ratios or scales, and early rotated ones no angles."""

    backbone: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    classes: Annotated[int, msgspec.Meta(ge=1)]
    state_dict: dict[str, Tensor]
    ratios: _Sizes = AnchorSpec().ratios
    scales: _Sizes = AnchorSpec().scales
    angles: tuple[float, ...] | None = None
    iteration: Annotated[int, msgspec.Meta(ge=0)] = 0

    def tensor(self, name: str, shape: tuple[int, ...] | None = None) -> Tensor:
        if name not in self.state_dict:
            raise OdtkError(f"its state_dict has no {name}")
        tensor = self.state_dict[name]
        if shape is not None and tensor.shape != shape:
            raise OdtkError(
                f"{name} has shape {tuple(tensor.shape)}, where its backbone, classes and anchors need {shape}"
            )
        return tensor

    def spec(self) -> ModelSpec:
        if unknown := [name for name in self.backbone if name not in NVIDIA_NAMES]:
            raise OdtkError(f"its backbone {unknown[0]} is not one of {', '.join(NVIDIA_NAMES)}")
        anchors = AnchorSpec(self.ratios, self.scales, self.angles or AnchorSpec().angles)
        shapes = len(anchors.ratios) * len(anchors.scales)
        rotated = bool(self.angles) or self.tensor("box_head.8.bias").numel() == 6 * shapes * len(anchors.angles)
        self.tensor("cls_head.8.bias", (shapes * (len(anchors.angles) if rotated else 1) * self.classes,))
        categories = tuple(Category(number, str(number)) for number in range(self.classes))
        return ModelSpec("retinanet", self.backbone, categories, INPUT, rotated, anchors=anchors)

    def weights(self, body: nn.Module) -> dict[str, Tensor]:
        """The state of `body`, built from `spec`. The file's ImageNet classifier, which nothing uses, is left out."""
        weights = {}
        for name, own in body.state_dict().items():
            counter = name.endswith("num_batches_tracked")  # NVIDIA's frozen batch norm has none
            theirs = own if counter else self.tensor(_their_name(name, self.backbone), tuple(own.shape))
            weights[name] = theirs.detach().to(own.dtype)
        return weights


def read_nvidia(fields: Mapping[str, Any]) -> NvidiaFile:
    try:
        return msgspec.convert(fields, NvidiaFile)
    except msgspec.ValidationError as error:
        raise OdtkError(str(error)) from error


# MobileNetV2 has other names in timm than in torchvision: the first block of each stage, and the layers of a block.
_STAGES = (1, 2, 4, 7, 11, 14, 17)
_STEM = {"conv_stem": "0.0", "bn1": "0.1"}
_FIRST_BLOCK = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
_BLOCK = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1", "conv_pwl": "2", "bn3": "3"}


def _their_name(name: str, backbones: tuple[str, ...]) -> str:
    if not name.startswith("pyramids."):
        return name
    _, index, *parts = name.replace(".backbone.", ".").split(".")
    backbone = backbones[int(index)]
    if backbone == "MobileNetV2FPN":
        match parts:
            case ["features", "blocks", stage, block, layer, kind]:
                layers = _FIRST_BLOCK if stage == "0" else _BLOCK
                parts = ["features.features", str(_STAGES[int(stage)] + int(block)), "conv", layers[layer], kind]
            case ["features", layer, kind]:
                parts = ["features.features", _STEM[layer], kind]
    return ".".join(["backbones", backbone, *parts])
