"""All that inference must know about a model besides its weights. Checkpoints and exports store it as JSON."""

import math
from typing import Literal, NamedTuple

import msgspec
import numpy as np

Arch = Literal["small", "large", "retinanet"]
AngleEncoding = Literal["sincos", "delta"]

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
SCORING_THRESHOLD = 0.05  # where result files that are meant for scoring start: AP needs the doubtful boxes too
FALLBACK_THRESHOLD = 0.3  # a model's own threshold until validation has measured one
MAX_RESIZE = 32_768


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

    def scale_for(self, width: int, height: int) -> float:
        """Network pixels for one pixel of an image this size."""
        scale = self.resize / min(width, height) if self.resize else self.scale
        return min(scale, self.max_size / max(width, height)) if self.max_size else scale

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

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(category.name for category in self.categories)
