"""Running an engine on TensorRT 10, TensorRT 11 or TensorRT-RTX. PyTorch only provides its memory and stream."""

import base64
import logging
import re
import threading
import zlib
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.inference.runtimes.export_format import INPUT, OUTPUTS, ExportedRuntime, ExportInfo, decode_info

logger = logging.getLogger(__name__)

LIBRARIES = {"tensorrt": "pip install tensorrt", "tensorrt_rtx": "pip install tensorrt-rtx"}
_LONGEST_NAME = 4095


def engine_name(info: ExportInfo) -> str:
    """The metadata as a network's name, which a plan keeps and every tool accepts. `input` is there for C++."""
    packed = base64.b64encode(zlib.compress(info.encode().encode(), 9)).decode()
    name = msgspec.json.encode({"odtk": packed, "input": info.spec.input}).decode()
    if len(name) > _LONGEST_NAME:
        raise OdtkError(f"an engine has no room for the names of {len(info.spec.categories)} classes; export to ONNX")
    return name


def engine_info(plan: bytes, name: object) -> ExportInfo:
    """Read the metadata back from a plan or its name. That needs neither TensorRT nor a GPU."""
    found = re.search(rb'\{"odtk":"([\w+/=]+)"', plan)
    try:
        return decode_info(found and zlib.decompress(base64.b64decode(found[1])), name)
    except (zlib.error, base64.binascii.Error) as error:  # type: ignore[attr-defined]
        raise OdtkError(f"{name}: has damaged metadata: {error}") from error


def installed() -> list[str]:
    return [name for name in LIBRARIES if find_spec(name)]


@cache
def library(name: str) -> tuple[Any, Any]:
    """TensorRT's module, and the one logger that it takes in a process, which keeps its `errors` for our message."""
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise OdtkError(f"this needs {name} ({error}); run: {LIBRARIES[name]}") from error
    if name == "tensorrt" and int(trt.__version__.split(".")[0]) < 10:
        raise OdtkError(f"this needs TensorRT 10 or newer, not {trt.__version__}; run: pip install --upgrade tensorrt")

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []
            self.verbose = False

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(" ".join(message.split()))
            if self.verbose:
                logger.warning(message)

        def reason(self) -> str:
            errors, self.errors = self.errors, []
            return "; ".join(errors[-3:]) or "it gave no reason"

    return trt, Logger()


class TensorRTRuntime(ExportedRuntime):
    def __init__(self, path: PathLike) -> None:
        plan = Path(path).read_bytes()
        super().__init__(info := engine_info(plan, path), on_gpu=True)
        import torch

        if not torch.cuda.is_available():
            raise OdtkError(
                f"{path}: an engine needs an NVIDIA GPU, its driver and a CUDA build of PyTorch; "
                "without them, export to .onnx"
            )
        trt, self._logger = library("tensorrt_rtx" if info.builder.startswith("tensorrt_rtx") else "tensorrt")
        self._stream, self._lock = torch.cuda.Stream(), threading.Lock()
        self._runtime = trt.Runtime(self._logger)  # must outlive the engine, as that must its context
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = self._engine and self._engine.create_execution_context()
        if not self._context:
            raise OdtkError(
                f"{path}: cannot be loaded by {trt.__name__} {trt.__version__}: {self._logger.reason()}. It was built "
                f"by {info.builder}, and runs only on that version and kind of GPU; export it again on this machine"
            )
        self._least_batch = self._engine.get_tensor_profile_shape(INPUT, 0)[0][0]
        shapes = {name: (dtype, info.output_shape(name)) for name, (dtype, _) in OUTPUTS.items()}
        self._host, self._device = {}, {}
        for name, (dtype, shape) in {INPUT: (info.dtype, info.input_shape), **shapes}.items():
            self._host[name] = torch.zeros(info.max_batch, *shape, dtype=getattr(torch, dtype), pin_memory=True)
            self._device[name] = self._host[name].cuda()
            self._context.set_tensor_address(name, self._device[name].data_ptr())
        self._on_stream = torch.cuda.stream

    def outputs(self, inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        count, host, device = len(inputs), self._host, self._device
        with self._lock, self._on_stream(self._stream):
            for index, image in enumerate(inputs):  # one image crosses the bus while the next is pinned
                host[INPUT][index].numpy()[:] = image
                device[INPUT][index].copy_(host[INPUT][index], non_blocking=True)
            shaped = self._context.set_input_shape(INPUT, (max(count, self._least_batch), *inputs.shape[1:]))
            if not shaped or not self._context.execute_async_v3(self._stream.cuda_stream):
                raise OdtkError(f"TensorRT could not run the engine: {self._logger.reason()}")
            for name in OUTPUTS:
                host[name][:count].copy_(device[name][:count], non_blocking=True)
            self._stream.synchronize()
            return {name: host[name][:count].numpy().copy() for name in OUTPUTS}
