"""What a user can ask of training, and what they get back. The command line's flags are these fields."""

import math
import os
from dataclasses import MISSING, Field, dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from odtk.errors import OdtkError, option
from odtk.spec import MAX_RESIZE, MAX_SCALE, MIN_SCALE

# Every number must be finite, and but for these, zero or more.
_MAY_BE_NEGATIVE = "augment_free_rotate", "anchor_angles"
_POSITIVE = (
    *("minutes", "iters", "batch", "lr", "val_iters", "scale", "crop", "resize", "max_size", "jitter", "classes"),
    *("schedule", "gamma", "anchor_ratios", "anchor_scales"),
)
_LIMITS = {
    "scale": MAX_SCALE,
    "crop": 8192,
    "classes": 100_000,
    "resize": MAX_RESIZE,
    "jitter": MAX_RESIZE,
    "seed": 2**63 - 1,
    "anchor_ious": 1,
    **dict.fromkeys(("augment_brightness", "augment_contrast", "augment_saturation", "augment_hue"), 10),
}
_RANGES = "jitter", "augment_free_rotate", "anchor_ious"
_EXCLUSIVE = ("minutes", "iters"), ("scale", "resize"), ("scale", "jitter")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """How to train. What is left out follows from the data and the device, or for a RetinaNet is NVIDIA's default."""

    annotations: Path
    """The labels, in any format that odtk reads."""
    images: Path = Path()
    """The folder of images."""
    val_annotations: Path | None = None
    """Labels to validate on. Without them, a twentieth of the images is held out."""
    val_images: Path | None = None
    """The folder of validation images, if not the same."""
    box_form: str | None = None
    """What a five-number COCO bbox means, where the file does not show it; see `odtk convert --help`."""
    minutes: float | None = None
    """Fit the whole schedule, start-up and validation included, into this time."""
    iters: int | None = None
    """Train for this many steps instead."""
    arch: str | None = None
    """The model: small (the default), large (for GPUs), or retinanet (NVIDIA's)."""
    backbone: tuple[str, ...] = ()
    """Any timm model, or one or more of NVIDIA's names, such as ResNet50FPN."""
    backbone_weights: str = "imagenet"
    """imagenet (downloaded), random, or a file of timm weights."""
    fine_tune: Path | None = None
    """Start from this checkpoint, odtk's or NVIDIA's. Its classes may differ."""
    override: bool = False
    """Start afresh even if MODEL exists."""
    rotated_bbox: bool = False
    """Train a rotated model from four-number labels, with boxes fitted to their outlines."""
    absolute_angle: bool = False
    """Learn a 360-degree heading: the front of an object is the direction of its w."""
    scale: float | None = None
    """Network pixels for one image pixel. By default, from the sizes of the objects."""
    crop: int | None = None
    """The side of a training crop, in network pixels. By default, from the sizes of the objects."""
    resize: int | None = None
    """Instead of one scale, bring every image's short side to this."""
    max_size: int | None = None
    """Shrink an image further if its long side would pass this."""
    jitter: tuple[int, int] | None = None
    """Train with the short side anywhere in this range."""
    augment: Literal["overhead", "level", "upright"] | None = None
    """overhead mirrors and rotates; level only mirrors; upright, for text, only tilts. By default, from the angles."""
    augment_rotate: bool = False
    """Rotate every sample by a random multiple of 90 degrees."""
    augment_free_rotate: tuple[float, float] | None = None
    """Rotate every sample by an angle in this range of degrees."""
    augment_brightness: float | None = None
    """Standard deviation of the brightness factor."""
    augment_contrast: float | None = None
    """Standard deviation of the contrast factor."""
    augment_saturation: float | None = None
    """Standard deviation of the saturation factor."""
    augment_hue: float | None = None
    """Standard deviation of the hue shift, where 1 is the whole colour wheel."""
    batch: int | None = None
    """The batch size, over all devices."""
    lr: float | None = None
    """The highest learning rate."""
    warmup: int | None = None
    """Steps in which the learning rate rises from a tenth of that."""
    milestones: tuple[int, ...] = ()
    """Instead of a smooth decay, multiply the learning rate by --gamma at these steps."""
    gamma: float | None = None
    """The factor at each milestone."""
    schedule: float = 1.0
    """Multiply the length of training and the milestones by this."""
    regularization_l2: float | None = None
    """Weight decay."""
    val_iters: int | None = None
    """Validate every so many steps. By default, within a tenth of the time."""
    seed: int = 0
    """Fixes the initial weights, the held-out images and the samples."""
    device: str | None = None
    """Such as cpu or cuda:1. By default, every local GPU, or else the CPU."""
    full_precision: bool = False
    """Compute in float32 throughout."""
    with_apex: bool = False
    """For old scripts: PyTorch's own mixed precision and gradient sharing, which are the default, replace Apex."""
    with_dali: bool = False
    """Decode and augment with NVIDIA DALI."""
    logdir: Path | None = None
    """Write TensorBoard events here."""
    post_metrics: str | None = None
    """Post the loss and scores to this URL, as forms with time, metric and value."""
    classes: int | None = None
    """The number of classes, if more than the labels name."""
    anchor_ious: tuple[float, float] | None = None
    """RetinaNet: an anchor is background below the first IoU and an object from the second."""
    anchor_ratios: tuple[float, ...] = ()
    """RetinaNet: the anchors' heights over their widths."""
    anchor_scales: tuple[float, ...] = ()
    """RetinaNet: the anchors' sizes, in strides."""
    anchor_angles: tuple[float, ...] = ()
    """RetinaNet: the anchors' angles, in radians."""
    angle_encoding: Literal["sincos", "delta"] | None = None
    """RetinaNet: predict the angle's sine and cosine (the default), or its difference from the anchor's."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _converted(field, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            for number in value if isinstance(value, tuple) else [value]:
                if isinstance(number, int | float):
                    _check_number(field.name, number)
        if self.scale and self.scale < MIN_SCALE:
            raise OdtkError(f"{option('scale', self.scale)} is below the limit of {MIN_SCALE:g}")
        for name in _RANGES:
            if (pair := getattr(self, name)) and pair[0] > pair[1]:
                raise OdtkError(f"{option(name, pair)}: give the lower value first")
        for first, second in _EXCLUSIVE:
            if getattr(self, first) and getattr(self, second):
                raise OdtkError(f"give {option(first)} or {option(second)}, not both")
        if self.fine_tune and self.backbone_weights != "imagenet":
            raise OdtkError(f"give {option('fine_tune')} or {option('backbone_weights')}, not both")
        if self.val_images and not self.val_annotations:
            raise OdtkError(f"{option('val_images')} needs {option('val_annotations')}")
        if self.post_metrics and not self.post_metrics.lower().startswith(("http://", "https://")):
            raise OdtkError(f"{option('post_metrics', self.post_metrics)}: must start with http:// or https://")


def _converted(field: Field[Any], value: Any) -> Any:
    """A value as its field's type, such as 512 for 512.0 and True for 1. The checkpoint stores some of them."""
    if value is None and field.default is not MISSING:
        return field.default
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist"):  # a NumPy number or array
        value = value.tolist()
    elif isinstance(value, list | tuple | range):
        value = [each.tolist() if hasattr(each, "tolist") else each for each in value]
    elif field.name == "device":  # perhaps a torch.device
        value = str(value)
    if get_origin(field.type) is tuple and not isinstance(value, list):
        value = [value]
    if isinstance(value, str) and Path in (field.type, *get_args(field.type)):
        return Path(value)  # msgspec takes only text that is valid Unicode, and a file's name may be any bytes
    try:
        return msgspec.convert(value, field.type, strict=False)
    except msgspec.ValidationError as error:
        raise OdtkError(f"{option(field.name, value)}: {error}") from None


def _check_number(name: str, number: float) -> None:
    if not math.isfinite(number) or (number < 0 and name not in _MAY_BE_NEGATIVE):
        raise OdtkError(f"{option(name)} cannot be {number}")
    if number == 0 and name in _POSITIVE:
        raise OdtkError(f"{option(name)} must be above 0")
    if number > _LIMITS.get(name, math.inf):
        raise OdtkError(f"{option(name, number)} is past the limit of {_LIMITS[name]:,}")


@dataclass(frozen=True)
class TrainingResult:
    """The end of training. The scores are those of the weights that were kept, on the validation images."""

    model: Path
    iterations: int
    seconds: float
    ap: float
    ap50: float
