"""All that inference must know about a model besides its weights. Checkpoints and exports store it as JSON."""

import math
import sys
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
import numpy as np

Arch = str  # a key of `models.family.FAMILIES`
AngleEncoding = Literal["sincos", "delta"]

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
SCORING_THRESHOLD = 0.05  # where result files that are meant for scoring start: AP needs the doubtful boxes too
FALLBACK_THRESHOLD = 0.3  # a model's own threshold until validation has measured one
MAX_RESIZE = 32_768
MAX_SCALE = 64
MIN_SCALE = 1e-4
_PIXEL_DTYPES = frozenset(np.dtype(code).name for code in np.typecodes["AllInteger"] + np.typecodes["Float"])


class Category(msgspec.Struct, frozen=True):
    """A class of object, with the id that the user's label file gives it."""

    id: int
    name: str


class Size(NamedTuple):
    """The size of an image, a window or a network's input, in pixels."""

    width: int
    height: int

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Size":
        """The size of an (H, W) or (H, W, C) array."""
        return cls(pixels.shape[1], pixels.shape[0])

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def mean_side(self) -> float:
        """The side of a square of the same area."""
        return math.sqrt(self.area)

    def scaled(self, factor: float) -> "Size":
        return Size(max(round(self.width * factor), 1), max(round(self.height * factor), 1))


def _check_range(name: str, values: Iterable[float | None], least: float, most: float) -> None:
    """Refuse stored numbers that no training gives. While decoding, msgspec adds where they are."""
    for value in values:
        if value is not None and not least <= value <= most:
            raise ValueError(f"{name} is {value}, and must be from {least:g} to {most:g}")


class Resolution(msgspec.Struct, frozen=True):
    """What the training images were like, so that other images can be brought to the same scale."""

    side: float  # the median `Size.mean_side`: `InputSpec.scale` holds for an image this large
    side_range: tuple[float, float]  # of nearly all of them
    sharpness: float  # of the softest, by `images.sharpness`
    resized: bool = False  # objects grew with their images, as in photos, so training brought each image to `side`
    metres_per_pixel: float | None = None  # if all were georeferenced: `InputSpec.scale` holds for this resolution

    def __post_init__(self) -> None:
        _check_range("the side of the training images", (self.side, *self.side_range), 1, 1e9)
        _check_range("metres_per_pixel", [self.metres_per_pixel], 1e-9, 1e9)


class InputSpec(msgspec.Struct, frozen=True):
    """How an image becomes the network's input: scaled, never stretched, then padded right and below."""

    height_width: tuple[int, int] = msgspec.field(name="size")  # `size`, in the order in which files store it
    scale: float = 1.0  # network pixels for one image pixel, unless `resize` is set
    resize: int | None = None  # scale each image to this short side...
    max_size: int | None = None  # ...or less, to keep its long side within this
    multiple: int = 32  # the padded sides are multiples of this
    dtype: str = "uint8"
    mean: tuple[float, ...] = IMAGENET_MEAN  # one a band, in the pixels' own units
    std: tuple[float, ...] = IMAGENET_STD
    object_size: float = 256.0  # the longest training object, in network pixels
    resolution: Resolution | None = None  # absent from older files, whose models keep `scale` for every image

    def __post_init__(self) -> None:
        _check_range("scale", [self.scale], MIN_SCALE, MAX_SCALE)
        _check_range("resize", [self.resize], 1, MAX_RESIZE)
        _check_range("max_size", [self.max_size], 1, math.inf)
        _check_range("multiple", [self.multiple], 1, 1024)
        _check_range("object_size", [self.object_size], 0, 1e12)
        _check_range("mean", self.mean, -sys.float_info.max, sys.float_info.max)
        _check_range("std", self.std, sys.float_info.min, sys.float_info.max)
        if not self.mean or len(self.mean) != len(self.std):
            raise ValueError("mean and std must have one value for each band")
        if self.dtype not in _PIXEL_DTYPES:
            raise ValueError(f"dtype is {self.dtype!r}, which is no type of pixel")

    @property
    def size(self) -> Size:
        """What holds the scaled training images: an export's default size."""
        return Size(*self.height_width[::-1])

    @property
    def bands(self) -> int:
        return len(self.mean)

    @property
    def fill(self) -> np.ndarray:
        """The colour of padding, which the network sees as zero."""
        mean = np.array(self.mean)
        return (mean.round() if np.issubdtype(self.dtype, np.integer) else mean).astype(self.dtype)

    def scale_for(self, width: int, height: int, metres_per_pixel: float | None = None) -> float:
        """Network pixels for one pixel of an image, by the rule that training used."""
        size, resolution = Size(width, height), self.resolution
        if self.resize:
            return self._within_max_size(self.resize / min(size), size)
        if resolution and resolution.metres_per_pixel and metres_per_pixel:
            return self._within_max_size(self.scale * metres_per_pixel / resolution.metres_per_pixel, size)
        return self.scale_to_fit(size) if resolution and resolution.resized else self.scale_in_pixels(size)

    def scale_in_pixels(self, size: Size) -> float:
        """For a scene, whose objects are as many pixels across as in training, however large it is."""
        return self._within_max_size(self.scale, size)

    def scale_to_fit(self, size: Size) -> float:
        """For a photo, which shows as much as a training image did, however many pixels it has."""
        network_side = self.scale * self.resolution.side if self.resolution else self.size.mean_side
        return self._within_max_size(network_side / size.mean_side, size)

    def _within_max_size(self, scale: float, size: Size) -> float:
        return min(scale, self.max_size / max(size)) if self.max_size else scale

    def padded(self, side: float) -> int:
        return math.ceil(side / self.multiple) * self.multiple


class AnchorSpec(msgspec.Struct, frozen=True):
    """RetinaNet's anchors. The defaults are NVIDIA's."""

    ratios: tuple[float, ...] = (1.0, 2.0, 0.5)
    scales: tuple[float, ...] = tuple(4 * 2 ** (i / 3) for i in range(3))
    angles: tuple[float, ...] = (-math.pi / 6, 0.0, math.pi / 6)
    encoding: AngleEncoding = "sincos"
    ious: tuple[float, float] = (0.4, 0.5)  # in training: background below the first, object from the second


class ModelSpec(msgspec.Struct, frozen=True):
    arch: Arch
    backbones: tuple[str, ...]
    categories: tuple[Category, ...]
    input: InputSpec
    rotated: bool = True
    heading: bool = False
    anchors: AnchorSpec | None = None
    nms_iou: float = 0.5
    # Near the score with the best F1 in validation.
    score_threshold: float = msgspec.field(default=FALLBACK_THRESHOLD, name="confident")
    voting: bool = False  # each box is averaged with those of neighbouring cells, before NMS

    def __post_init__(self) -> None:
        _check_range("nms_iou", [self.nms_iou], 0, 1)
        _check_range("the score threshold", [self.score_threshold], 0, 1)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(category.name for category in self.categories)
