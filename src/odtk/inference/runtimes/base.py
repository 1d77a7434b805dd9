"""What a `Detector` needs of PyTorch, ONNX Runtime, TensorRT or a server."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.spec import ModelSpec, Size


class CapacityReached(OdtkError):
    """An image holds more objects than an exported graph has room for. The `Detector` then runs it in pieces."""


class Runtime(Protocol):
    spec: ModelSpec
    fixed_size: Size | None  # the only size it takes; None for any multiple of spec.input.multiple
    min_score_threshold: float  # an exported graph drops the boxes at or below this score
    batch_pixels: int  # how many pixels a call should hold, over all its images, to run fastest

    def __call__(
        self, pixels: np.ndarray, score_threshold: float, sizes: Sequence[Size] | None = None
    ) -> list[Detections]:
        """Scaled and padded images (B, H, W, C) to the objects in each, after NMS, best first, in those pixels.

        `sizes` are those of the images before padding, for a runtime that can leave some padding out.
        """


def runtime_kind(model: PathLike) -> str:
    """Which runtime takes this file or URL: torch, onnx, tensorrt or triton."""
    if str(model).lower().startswith(("http://", "https://", "grpc://")):
        return "triton"
    return {".onnx": "onnx", ".plan": "tensorrt", ".engine": "tensorrt"}.get(Path(model).suffix.lower(), "torch")


def import_torch_for(model: PathLike) -> None:
    """For commands. torch's many objects live to the end, so the garbage collector is spared them, now and at exit."""
    if runtime_kind(model) in ("torch", "tensorrt") and "torch" not in sys.modules:
        gc.disable()
        try:
            import torch  # noqa: F401
        finally:
            gc.freeze()
            gc.enable()


def load_runtime(model: PathLike, device: str | None = None, full_precision: bool = False) -> Runtime:
    """Open a model, importing only the library that runs it."""
    kind = runtime_kind(model)
    if kind != "triton" and not Path(model).is_file():
        raise OdtkError(f"{model}: no such model file")
    if kind == "torch":
        from odtk._utils.distributed import parse_device
        from odtk.inference.runtimes.torch import TorchRuntime
        from odtk.models.checkpoint import load_checkpoint

        return TorchRuntime(load_checkpoint(model), parse_device(device), full_precision)
    if full_precision:
        raise OdtkError(f"--full-precision: {model} keeps the precision it was exported in; give this to odtk export")
    if kind == "onnx":
        from odtk.inference.runtimes.onnx import OnnxRuntime

        return OnnxRuntime(model, device)
    if kind == "tensorrt":
        if device is not None:
            import torch

            from odtk._utils.distributed import parse_device

            if (chosen := parse_device(device)).type != "cuda":
                raise OdtkError(f"--device {device}: {model} is a TensorRT engine, which runs only on a GPU")
            torch.cuda.set_device(chosen)
        from odtk.inference.runtimes.tensorrt import TensorRTRuntime

        return TensorRTRuntime(model)
    if device is not None:
        raise OdtkError(f"--device {device}: the server at {model} chooses its own")
    from odtk.inference.runtimes.triton_server import TritonRuntime

    return TritonRuntime(str(model))
