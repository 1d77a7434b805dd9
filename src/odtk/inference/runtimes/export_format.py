"""What an exported model says about itself and what it answers, whichever runtime runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal

import msgspec
import numpy as np

from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.inference.runtimes.base import CapacityReached
from odtk.spec import SCORING_THRESHOLD, ModelSpec, Size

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

Precision = Literal["fp32", "fp16", "int8"]
# What a graph is shaped for. DeepStream's input is (B, C, H, W). TorchScript's outputs are candidates, before NMS.
Target = Literal["onnx", "tensorrt", "deepstream", "torchscript"]


class ExportInfo(msgspec.Struct, frozen=True):
    """Stored as JSON in an ONNX file's metadata, in an engine's name, and in a Triton model's parameters."""

    spec: ModelSpec
    size: tuple[int, int]  # the input's height and width
    dtype: str  # the input's type
    precision: Precision
    score_threshold: float
    capacity: int  # boxes an image
    target: Target = "onnx"
    takes_smaller: bool = False  # only the input's declared shape ties the graph to `size`
    max_batch: int = 16  # for an engine or a server
    builder: str = ""  # for an engine: TensorRT's module and version
    version: int = VERSION

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def planar(self) -> bool:
        return self.target == "deepstream"

    @property
    def input_shape(self) -> tuple[int, int, int]:
        bands = self.spec.input.bands
        return (bands, *self.size) if self.planar else (*self.size, bands)

    def output_shape(self, name: str) -> tuple[int, ...]:
        return tuple(side or self.capacity for side in OUTPUTS[name][1])

    def as_input(self, pixels: np.ndarray) -> np.ndarray:
        """Images (B, H, W, C) in the graph's layout and type."""
        return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if self.planar else pixels, self.dtype)

    def detections(self, outputs: Mapping[str, np.ndarray], score_threshold: float) -> list[Detections]:
        """A batch of the graph's outputs as one result an image. Filtering after greedy NMS equals filtering before."""
        if score_threshold < min(
            self.score_threshold, SCORING_THRESHOLD
        ):  # an export's own choice overrides the default
            raise OdtkError(
                f"this model was exported to find scores over {self.score_threshold:g}; "
                f"export it again with --score-threshold {score_threshold:g}"
            )
        found = []
        for boxes, scores, labels, count, overflow in zip(*(outputs[name] for name in OUTPUTS), strict=True):
            wanted = int(np.count_nonzero(scores[: count[0]] > score_threshold))
            if overflow[0] and not wanted < count[0] == self.capacity:
                raise CapacityReached(f"an image holds more than this export's {self.capacity} objects")
            columns = boxes[:wanted].copy(), scores[:wanted].copy(), labels[:wanted].astype(np.int64)
            found.append(Detections(*columns, names=self.spec.names, heading=self.spec.heading))
        if self.target == "torchscript":
            from odtk.geometry import nms

            return [each[nms(each.boxes, each.scores, self.spec.nms_iou, each.labels)] for each in found]
        return found


class ExportedRuntime(ABC):
    """A `Runtime` for an exported model. A subclass only has to run the graph."""

    def __init__(self, info: ExportInfo, on_gpu: bool) -> None:
        self.info, self.spec = info, info.spec
        self.fixed_size: Size | None = Size(*info.size[::-1])
        self.min_score_threshold = info.score_threshold
        self.batch_pixels = 1 << (23 if on_gpu else 18)
        self._map: Callable[..., Iterator[Mapping[str, np.ndarray]]] = map
        self._blank = np.tile(info.spec.input.fill, (info.size[1], 1))

    @abstractmethod
    def outputs(self, inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        """The graph's outputs for at most `info.max_batch` images, which are in its own layout and type."""

    def __call__(
        self, pixels: np.ndarray, score_threshold: float, sizes: Sequence[Size] | None = None
    ) -> list[Detections]:
        info, batches, start = self.info, [], 0
        for (height, width), run in groupby(map(self.size_to_run, pixels)):
            alike = pixels[start : (start := start + len(list(run))), :height, :width]
            batches += [alike[first : first + info.max_batch] for first in range(0, len(alike), info.max_batch)]
        answers = self._map(lambda batch: self.outputs(info.as_input(batch)), batches)
        return [found for outputs in answers for found in info.detections(outputs, score_threshold)]

    def size_to_run(self, canvas: np.ndarray) -> tuple[int, int]:
        """The height and width to run. More padding than a checkpoint gets costs time, and shifts scores near it."""
        (height, width), step, blank = canvas.shape[:2], self.spec.input.multiple, self._blank
        if self.info.takes_smaller:
            while height > step and (canvas[height - step : height] == blank[:width]).all():
                height -= step
            while width > step and (canvas[:height, width - step : width] == blank[:step]).all():
                width -= step
        return height, width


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
