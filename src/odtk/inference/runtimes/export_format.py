"""What an exported model says about itself and what it answers, whichever runtime runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Literal

import msgspec
import numpy as np

from odtk._utils.fork import guard_thread_pools
from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.inference.runtimes.base import CapacityReached
from odtk.spec import ModelSpec, Size

VERSION = 1
METADATA_KEY = "odtk"
INPUT = "pixels"
# Each output's type, and its shape after the batch. None stands for the capacity.
OUTPUTS: dict[str, tuple[str, tuple[int | None, ...]]] = {
    "boxes": ("float32", (None, 5)),
    "scores": ("float32", (None,)),
    "labels": ("int32", (None,)),
    "count": ("int32", (1,)),
    "overflow": ("int32", (1,)),
}
MAX_SIDE = 8192
MAX_BATCH = 1024
_GPU_BATCH_PIXELS, _CPU_BATCH_PIXELS = 1 << 23, 1 << 18

type GraphOutputs = Mapping[str, np.ndarray]
Precision = Literal["fp32", "fp16", "int8"]
# What a graph is shaped for. DeepStream's input is (B, C, H, W). "torchscript" is no longer written, but Triton servers
# still run such models, whose outputs are the candidates before NMS.
Target = Literal["onnx", "tensorrt", "deepstream", "torchscript"]


class ExportInfo(msgspec.Struct, frozen=True):
    """Stored as JSON in an ONNX file's metadata, in or beside an engine, and in a Triton model's parameters."""

    spec: ModelSpec
    height_width: tuple[int, int] = msgspec.field(name="size")  # `size`, in the order in which files store it
    dtype: str  # the input's type
    precision: Precision
    score_threshold: float  # the graph drops the boxes at or below this score
    capacity: int  # the most boxes that the outputs hold for one image
    target: Target = "onnx"
    takes_smaller: bool = False  # only the input's declared shape ties the graph to `size`
    int8_with_fp16: bool = False  # what an INT8 graph does not quantise is FP16, not FP32
    min_batch: int = 1  # for an engine
    max_batch: int = 16  # for an engine or a server
    builder: str = ""  # for an engine that odtk built: TensorRT's module and version
    version: int = VERSION

    def __post_init__(self) -> None:
        """msgspec reports a ValueError from here as an error in the JSON."""
        multiple = self.spec.input.multiple
        if not all(0 < side <= self.spec.input.padded(MAX_SIDE) and not side % multiple for side in self.height_width):
            raise ValueError(f"size {list(self.height_width)} must be multiples of {multiple}, up to {MAX_SIDE}")
        if self.dtype not in (self.spec.input.dtype, "float32"):
            raise ValueError(f"dtype {self.dtype!r} must be float32, or the images' own {self.spec.input.dtype}")
        if not 0 < self.score_threshold < 1:
            raise ValueError(f"score_threshold {self.score_threshold} must be over 0 and under 1")
        if self.capacity < 1:
            raise ValueError(f"capacity {self.capacity} must be at least 1")
        if not 1 <= self.min_batch <= self.max_batch <= MAX_BATCH:
            raise ValueError(f"min_batch {self.min_batch} and max_batch {self.max_batch} must be from 1 to {MAX_BATCH}")

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def size(self) -> Size:
        """The size of the graph's input."""
        return Size(*self.height_width[::-1])

    @property
    def channels_first(self) -> bool:
        return self.target == "deepstream"

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The input's shape after the batch."""
        bands = self.spec.input.bands
        return (bands, *self.height_width) if self.channels_first else (*self.height_width, bands)

    def output_shape(self, name: str) -> tuple[int, ...]:
        return tuple(side or self.capacity for side in OUTPUTS[name][1])

    def as_input(self, pixels: np.ndarray) -> np.ndarray:
        """Images (B, H, W, C) in the graph's layout and type."""
        return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if self.channels_first else pixels, self.dtype)

    def check_graph(self, input_shape: Sequence[object], capacity: object, name: object) -> None:
        """Refuse metadata that does not describe the graph. A side that the graph leaves open is not a positive int."""
        actual, described = (*input_shape, capacity), (*self.input_shape, self.capacity)
        if len(actual) != len(described) or any(
            isinstance(side, int) and side > 0 and side != expected
            for side, expected in zip(actual, described, strict=True)
        ):
            raise OdtkError(
                f"{name}: its metadata describes an input of {self.input_shape} and {self.capacity} boxes, "
                f"but the model has {tuple(input_shape)} and {capacity}; export it again"
            )


class _Versioned(msgspec.Struct):
    version: int


def decode_info(text: str | bytes | None, name: object) -> ExportInfo:
    if not text:
        raise OdtkError(f"{name}: was not written by `odtk export`, or has lost its metadata")
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version <= VERSION:
            return msgspec.json.decode(text, type=ExportInfo)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise OdtkError(f"{name}: has damaged metadata: {error}") from error
    raise OdtkError(f"{name}: has export format {version}; upgrade odtk, which reads {VERSION}")


class ExportedRuntime(ABC):
    """A `Runtime` for an exported model. A subclass only has to run the graph."""

    def __init__(self, info: ExportInfo, on_gpu: bool) -> None:
        guard_thread_pools()
        self.info, self.spec = info, info.spec
        self.fixed_size: Size | None = info.size
        self.tile_size = info.size
        self.min_score_threshold = info.score_threshold
        self.batch_pixels = _GPU_BATCH_PIXELS if on_gpu else _CPU_BATCH_PIXELS

    @abstractmethod
    def run_graph(self, inputs: np.ndarray) -> GraphOutputs:
        """The outputs for `info.min_batch` to `info.max_batch` images, which are in the graph's layout and type."""

    def outputs(self, inputs: np.ndarray) -> GraphOutputs:
        """The same for as few as one image. Neither an engine nor Triton pads a batch that is too small."""
        count = len(inputs)
        if count >= self.info.min_batch:
            return self.run_graph(inputs)
        padded = np.resize(inputs, (self.info.min_batch, *inputs.shape[1:]))  # repeats the images
        return {name: values[:count] for name, values in self.run_graph(padded).items()}

    def __call__(
        self, pixels: np.ndarray, score_threshold: float, sizes: Sequence[Size] | None = None
    ) -> list[Detections]:
        if score_threshold < self.min_score_threshold:
            raise OdtkError(
                f"{option('score_threshold', score_threshold)}: this model was exported to find only scores over "
                f"{self.min_score_threshold:g}; export it again with a lower {option('score_threshold')}"
            )
        batches, start = [], 0
        for size, group in groupby(map(self.size_to_run, sizes or [Size.of(pixels[0])] * len(pixels))):
            stop = start + len(list(group))
            images, step = pixels[start:stop, : size.height, : size.width], self.info.max_batch
            batches += [images[first : first + step] for first in range(0, len(images), step)]
            start = stop
        return [
            self._detections({name: outputs[name][index] for name in OUTPUTS}, score_threshold)
            for outputs in self._run_batches(batches)
            for index in range(len(outputs["count"]))
        ]

    def size_to_run(self, unpadded: Size) -> Size:
        """How much of an image's canvas to run. More padding than a checkpoint gets costs time, and shifts scores."""
        if not self.info.takes_smaller:
            return self.info.size
        return Size(*map(self.spec.input.padded, unpadded))

    def _run_batch(self, pixels: np.ndarray) -> GraphOutputs:
        return self.outputs(self.info.as_input(pixels))

    def _run_batches(self, batches: Sequence[np.ndarray]) -> Iterable[GraphOutputs]:
        return map(self._run_batch, batches)

    def _detections(self, outputs: GraphOutputs, score_threshold: float) -> Detections:
        """One image's result. Filtering by score after greedy NMS gives the same boxes as filtering before it."""
        count, capacity = int(outputs["count"][0]), self.info.capacity
        wanted = int(np.count_nonzero(outputs["scores"][:count] > score_threshold))
        # Rows are best first. If they are all in use and the last is unwanted, so is whatever had no room.
        only_unwanted_are_missing = count == capacity and wanted < count
        if outputs["overflow"][0] and not only_unwanted_are_missing:
            raise CapacityReached(f"an image holds more than this export's {capacity} objects")
        found = Detections(
            boxes=outputs["boxes"][:wanted].copy(),
            scores=outputs["scores"][:wanted].copy(),
            labels=outputs["labels"][:wanted].astype(np.int64),
            names=self.spec.names,
            heading=self.spec.heading,
        )
        if self.info.target == "torchscript":
            from odtk.geometry import nms

            return found[nms(found.boxes, found.scores, self.spec.nms_iou, found.labels)]
        return found
