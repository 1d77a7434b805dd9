"""The checkpoints of NVIDIA's ODTK, as a model specification and weights under our names."""

from typing import Annotated, Any, NamedTuple

import msgspec
from torch import Tensor, nn

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.models.backbones import NVIDIA_NAMES
from odtk.models.family import NVIDIA_ARCH, family_of
from odtk.models.network import build_body
from odtk.models.retinanet.family import BOX_OUTPUT_LAYER, CLASS_OUTPUT_LAYER, NVIDIA_EXPORT_SIDE
from odtk.spec import AnchorSpec, Category, ModelSpec

# A file records no image sizes, so these are NVIDIA's defaults, and a generous guess at the size of its objects.
INPUT = msgspec.structs.replace(
    family_of(NVIDIA_ARCH).default_input, height_width=(NVIDIA_EXPORT_SIDE, NVIDIA_EXPORT_SIDE), object_size=512.0
)
_ROTATED_OUTPUTS_PER_ANCHOR = 6  # four for the box, then the sine and cosine of its angle
_HEAD_KERNEL_SHAPE = (256, 3, 3)

_PositiveNumbers = Annotated[tuple[Annotated[float, msgspec.Meta(gt=0, le=1e6)], ...], msgspec.Meta(min_length=1)]


class NvidiaModel(NamedTuple):
    spec: ModelSpec
    body: nn.Module  # as it was built: `weights` are not loaded into it
    weights: dict[str, Tensor]
    iteration: int


def is_nvidia(fields: object) -> bool:
    """Whether what a torch file holds is meant as one of NVIDIA's checkpoints."""
    return isinstance(fields, dict) and {"backbone", "state_dict"} <= fields.keys()


def convert_nvidia(fields: dict[str, Any], path: PathLike) -> NvidiaModel:
    try:
        theirs = msgspec.convert(fields, _NvidiaFields)
        spec = theirs.spec()
        body = build_body(spec)
        return NvidiaModel(spec, body, theirs.weights(body), theirs.iteration)
    except (msgspec.ValidationError, _Inconsistent) as error:
        raise OdtkError(f"{path}: not a usable checkpoint of NVIDIA's ODTK: {error}") from error


class _Inconsistent(Exception):
    """The file's entries do not agree with each other."""


class _NvidiaFields(msgspec.Struct):
    """The entries that we use. Early files have no ratios or scales, and early rotated ones no angles."""

    backbone: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    classes: Annotated[int, msgspec.Meta(ge=1)]
    state_dict: dict[str, Tensor]
    ratios: _PositiveNumbers = AnchorSpec().ratios
    scales: _PositiveNumbers = AnchorSpec().scales
    angles: tuple[float, ...] | None = None
    iteration: Annotated[int, msgspec.Meta(ge=0)] = 0

    def tensor(self, name: str, shape: tuple[int, ...] | None = None) -> Tensor:
        if name not in self.state_dict:
            raise _Inconsistent(f"its state_dict has no {name}")
        tensor = self.state_dict[name]
        if shape is not None and tensor.shape != shape:
            raise _Inconsistent(
                f"{name} has shape {tuple(tensor.shape)}, where its backbone, classes and anchors need {shape}"
            )
        if tensor.nbytes > tensor.untyped_storage().nbytes():
            raise _Inconsistent(f"{name} has more elements than the file holds for it")
        return tensor

    def spec(self) -> ModelSpec:
        if unknown := [name for name in self.backbone if name not in NVIDIA_NAMES]:
            raise _Inconsistent(f"its backbone {unknown[0]} is not one of {', '.join(NVIDIA_NAMES)}")
        if len(set(self.backbone)) < len(self.backbone):
            raise _Inconsistent("it names one backbone twice")
        anchors = AnchorSpec(self.ratios, self.scales, self.angles or AnchorSpec().angles)
        axis_aligned_anchors = len(anchors.ratios) * len(anchors.scales)
        rotated_anchors = axis_aligned_anchors * len(anchors.angles)
        box_outputs = self.tensor(f"{BOX_OUTPUT_LAYER}.bias").numel()
        rotated = bool(self.angles) or box_outputs == _ROTATED_OUTPUTS_PER_ANCHOR * rotated_anchors

        # The numbers of classes and anchors decide how large a model is built, so the file must hold its weights.
        class_outputs = self.classes * (rotated_anchors if rotated else axis_aligned_anchors)
        self.tensor(f"{CLASS_OUTPUT_LAYER}.bias", (class_outputs,))
        self.tensor(f"{CLASS_OUTPUT_LAYER}.weight", (class_outputs, *_HEAD_KERNEL_SHAPE))
        categories = tuple(Category(number, str(number)) for number in range(self.classes))
        return ModelSpec(NVIDIA_ARCH, self.backbone, categories, INPUT, rotated, anchors=anchors)

    def weights(self, body: nn.Module) -> dict[str, Tensor]:
        """The state of `body`, built from `spec`. The file's ImageNet classifier, which nothing uses, is left out."""
        weights = {}
        for name, own in body.state_dict().items():
            is_counter = name.endswith("num_batches_tracked")  # NVIDIA's frozen batch norm has none
            theirs = own if is_counter else self.tensor(_their_name(name, self.backbone), tuple(own.shape))
            weights[name] = theirs.detach().to(own.dtype)
        return weights


# MobileNetV2 has other names in timm than in torchvision: the first block of each stage, and the layers of a block.
_STAGE_STARTS = (1, 2, 4, 7, 11, 14, 17)
_STEM = {"conv_stem": "0.0", "bn1": "0.1"}
_FIRST_BLOCK = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
_BLOCK = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1", "conv_pwl": "2", "bn3": "3"}


def _their_name(name: str, backbones: tuple[str, ...]) -> str:
    """The name in NVIDIA's state dictionary of one of our tensors."""
    if not name.startswith("pyramids."):
        return name
    _, index, *parts = name.replace(".backbone.", ".").split(".")
    backbone = backbones[int(index)]
    if backbone == "MobileNetV2FPN":
        match parts:
            case ["features", "blocks", stage, block, layer, kind]:
                layers = _FIRST_BLOCK if stage == "0" else _BLOCK
                parts = ["features.features", str(_STAGE_STARTS[int(stage)] + int(block)), "conv", layers[layer], kind]
            case ["features", layer, kind]:
                parts = ["features.features", _STEM[layer], kind]
    return ".".join(["backbones", backbone, *parts])
