"""What a `Detector` needs of a runtime, and which runtime opens which file or URL.

To add a runtime, write a module beside this one with a function `load(model, device)` that returns a `Runtime`, and
give it a line in `RUNTIMES`. For an exported graph, subclass `export_format.ExportedRuntime`.
"""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.spec import ModelSpec, Size


class CapacityReached(OdtkError):
    """An image holds more objects than an exported graph has room for. The `Detector` then runs it in smaller tiles."""


class Runtime(Protocol):
    spec: ModelSpec
    fixed_size: Size | None  # the only size it takes; None for any multiple of spec.input.multiple
    tile_size: Size  # an image that is larger after scaling is cut into tiles
    min_score_threshold: float  # an exported graph drops the boxes at or below this score
    batch_pixels: int  # how many pixels a call should hold, over all its images, to run fastest

    def __call__(
        self, pixels: np.ndarray, score_threshold: float, sizes: Sequence[Size] | None = None
    ) -> list[Detections]:
        """Scaled and padded images (B, H, W, C) to the objects in each, after NMS, best first, in those pixels.

        `sizes` are those of the images before padding, for a runtime that can leave some padding out.
        """


class RuntimeEntry(NamedTuple):
    module: str  # in this package. It is imported only when a model needs it
    suffixes: tuple[str, ...] = ()
    url_schemes: tuple[str, ...] = ()
    needs_torch: bool = False


CHECKPOINT = "torch"  # takes every file that no other runtime does
RUNTIMES = {
    CHECKPOINT: RuntimeEntry("torch", needs_torch=True),
    "onnx": RuntimeEntry("onnx", suffixes=(".onnx",)),
    "tensorrt": RuntimeEntry("tensorrt", suffixes=(".plan", ".engine"), needs_torch=True),
    "triton": RuntimeEntry("triton_server", url_schemes=("http", "https", "grpc")),
}


def runtime_kind(model: PathLike) -> str:
    """The key in `RUNTIMES` of the runtime that takes this file or URL."""
    scheme, is_url, _ = str(model).lower().partition("://")
    for kind, entry in RUNTIMES.items():
        if scheme in entry.url_schemes if is_url else Path(model).suffix.lower() in entry.suffixes:
            return kind
    return CHECKPOINT


def import_torch_for(model: PathLike) -> None:
    """For commands. torch's many objects live to the end, so the garbage collector is spared them, now and at exit."""
    if RUNTIMES[runtime_kind(model)].needs_torch and "torch" not in sys.modules:
        gc.disable()
        try:
            import torch  # noqa: F401
        finally:
            gc.freeze()
            gc.enable()


def load_runtime(model: PathLike, device: str | None = None, full_precision: bool = False) -> Runtime:
    """Open a model, importing only the library that runs it."""
    kind = runtime_kind(model)
    if not RUNTIMES[kind].url_schemes and not Path(model).is_file():
        raise OdtkError(f"{model}: no such model file")
    module = import_module(f"{__package__}.{RUNTIMES[kind].module}")
    if kind == CHECKPOINT:  # the only kind of model whose precision is still open
        from odtk._utils.device import parse_device
        from odtk.models.checkpoint import load_checkpoint

        return module.TorchRuntime(load_checkpoint(model), parse_device(device), full_precision)
    if full_precision:
        raise OdtkError(
            f"{option('full_precision', True)}: {model} keeps the precision that it was exported in; "
            "give this when exporting"
        )
    return module.load(model, device)
