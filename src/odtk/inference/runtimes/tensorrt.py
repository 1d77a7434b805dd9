"""Running an engine on TensorRT 10, TensorRT 11 or TensorRT-RTX. PyTorch only provides its memory and stream."""

import base64
import binascii
import logging
import re
import threading
import zlib
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, option
from odtk.inference.runtimes.export_format import (
    INPUT,
    OUTPUTS,
    ExportedRuntime,
    ExportInfo,
    GraphOutputs,
    decode_info,
)

logger = logging.getLogger(__name__)

TENSORRT, TENSORRT_RTX = "tensorrt", "tensorrt_rtx"
PACKAGES = {TENSORRT: "tensorrt", TENSORRT_RTX: "tensorrt-rtx"}  # what pip calls each module
_OLDEST_VERSION = 10
_MAX_NAME_LENGTH = 4095
_PACKED_METADATA = re.compile(rb'\{"odtk":"([\w+/=]+)"')


def load(model: PathLike, device: str | None) -> ExportedRuntime:
    if device is not None:
        import torch

        from odtk._utils.device import parse_device

        if (chosen := parse_device(device)).type != "cuda":
            raise OdtkError(f"{option('device', device)}: {model} is a TensorRT engine, which runs only on a GPU")
        torch.cuda.set_device(chosen)
    return TensorRTRuntime(model)


def engine_name(info: ExportInfo) -> str:
    """The metadata as a network's name, which a plan keeps and every tool accepts. C++ reads the unpacked keys."""
    packed = base64.b64encode(zlib.compress(info.encode().encode(), 9)).decode()
    fields = {"odtk": packed, "input": info.spec.input, "confident": info.spec.score_threshold}
    name = msgspec.json.encode(fields).decode()
    if len(name) > _MAX_NAME_LENGTH:
        raise OdtkError(
            f"an engine's name has no room for the names of {len(info.spec.categories)} classes; "
            f"export an .onnx file with {option('to', 'tensorrt')}, and build that with trtexec"
        )
    return name


def holds_metadata(plan: bytes) -> bool:
    """Whether odtk built this engine."""
    return bool(_PACKED_METADATA.search(plan))


def metadata_path(engine: PathLike) -> Path:
    """Where the metadata of an engine that trtexec built lies. trtexec does not give a network our name."""
    return Path(engine).with_suffix(".odtk.json")


def engine_info(plan: bytes, path: PathLike) -> ExportInfo:
    """The metadata in an engine's name, or else in the file beside it. Reading it needs neither TensorRT nor a GPU."""
    if packed := _PACKED_METADATA.search(plan):
        try:
            text = zlib.decompress(base64.b64decode(packed[1]))
        except (zlib.error, binascii.Error) as error:
            raise OdtkError(f"{path}: has damaged metadata: {error}") from error
        return decode_info(text, path)
    beside = metadata_path(path)
    if not beside.is_file():
        raise OdtkError(
            f"{path}: was not written by `odtk export`, and has no {beside.name} beside it; for an engine from "
            f"trtexec, that is the file which {option('to', 'tensorrt')} writes beside the .onnx file"
        )
    return decode_info(beside.read_bytes(), beside)


def installed_libraries() -> list[str]:
    return [name for name in PACKAGES if find_spec(name)]


def library_of(info: ExportInfo) -> str:
    """The module that runs an engine: the one that built it or, after trtexec, the one that is installed."""
    return info.builder.partition(" ")[0] or next(iter(installed_libraries()), TENSORRT)


@cache
def import_library(name: str) -> tuple[Any, Any]:
    """TensorRT's module, and the one logger that it takes in a process, which keeps its `errors` for our message."""
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise OdtkError(f"this needs {name} ({error}); run: pip install {PACKAGES[name]}") from error
    if name == TENSORRT and int(trt.__version__.split(".")[0]) < _OLDEST_VERSION:
        raise OdtkError(
            f"this needs TensorRT {_OLDEST_VERSION} or newer, not {trt.__version__}; run: pip install -U tensorrt"
        )

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []
            self.verbose = False

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(" ".join(message.split()))
            if self.verbose:
                logger.info(message)

        def reason(self) -> str:
            """The last few errors, which are then forgotten."""
            errors, self.errors = self.errors, []
            return "; ".join(errors[-3:]) or "it gave no reason"

    return trt, Logger()


class TensorRTRuntime(ExportedRuntime):
    def __init__(self, path: PathLike) -> None:
        plan = Path(path).read_bytes()
        info = engine_info(plan, path)
        import torch

        if not torch.cuda.is_available():
            raise OdtkError(
                f"{path}: an engine needs an NVIDIA GPU, its driver and a CUDA build of PyTorch; "
                "without them, export to .onnx"
            )
        trt, self._logger = import_library(library_of(info))
        self._stream, self._on_stream, self._lock = torch.cuda.Stream(), torch.cuda.stream, threading.Lock()
        self._runtime = trt.Runtime(self._logger)  # must outlive the engine, as that must outlive its context
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = self._engine and self._engine.create_execution_context()
        if not self._context:
            raise OdtkError(
                f"{path}: cannot be loaded by {trt.__name__} {trt.__version__}: {self._logger.reason()}. An engine "
                f"runs only on the version ({info.builder or 'that of trtexec'}) and the kind of GPU that built it; "
                "build it again on this machine"
            )
        smallest, _, largest = map(tuple, self._engine.get_tensor_profile_shape(INPUT, 0))
        info.check_graph(largest[1:], self._engine.get_tensor_shape("boxes")[1], path)
        info = replace(info, min_batch=smallest[0], max_batch=largest[0])  # trtexec may have been given others
        super().__init__(info, on_gpu=True)

        tensors = {name: (dtype, info.output_shape(name)) for name, (dtype, _) in OUTPUTS.items()}
        self._host, self._device = {}, {}
        for name, (dtype, shape) in {INPUT: (info.dtype, info.input_shape), **tensors}.items():
            self._host[name] = torch.zeros(info.max_batch, *shape, dtype=getattr(torch, dtype), pin_memory=True)
            self._device[name] = self._host[name].cuda()
            self._context.set_tensor_address(name, self._device[name].data_ptr())

    def run_graph(self, inputs: np.ndarray) -> GraphOutputs:
        count, host, device = len(inputs), self._host, self._device
        with self._lock, self._on_stream(self._stream):
            for index, image in enumerate(inputs):  # one image crosses the bus while the next goes to pinned memory
                host[INPUT][index].numpy()[:] = image
                device[INPUT][index].copy_(host[INPUT][index], non_blocking=True)
            takes_shape = self._context.set_input_shape(INPUT, inputs.shape)
            if not takes_shape or not self._context.execute_async_v3(self._stream.cuda_stream):
                raise OdtkError(f"TensorRT could not run the engine: {self._logger.reason()}")
            for name in OUTPUTS:
                host[name][:count].copy_(device[name][:count], non_blocking=True)
            self._stream.synchronize()
            return {name: host[name][:count].numpy().copy() for name in OUTPUTS}
