"""Running an exported ONNX file on ONNX Runtime or OpenVINO, without torch."""

import os
import sys
import threading
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from odtk._utils.atomic import PathLike
from odtk._utils.cpu import usable_cores
from odtk._utils.fork import never_destroy_in_child
from odtk.errors import OdtkError, option, require
from odtk.inference.runtimes.export_format import (
    INPUT,
    METADATA_KEY,
    OUTPUTS,
    ExportedRuntime,
    GraphOutputs,
    decode_info,
)

_CUDA = "CUDAExecutionProvider"
_LOG_ONLY_FATAL = 4  # other errors come as exceptions


def load(model: PathLike, device: str | None) -> ExportedRuntime:
    return OpenVinoRuntime(model) if device == "openvino" else OnnxRuntime(model, device)


def import_onnxruntime() -> Any:
    """Its official builds send usage data to Microsoft, unless this variable is set before they start."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", "onnx")


def open_session(
    model: PathLike | bytes, device: str | None = None, spin: bool = True, integer_kernels: bool = True
) -> Any:
    """A session on this device, or else on the GPU where ONNX Runtime has one. Without `spin`, idle threads sleep."""
    ort = import_onnxruntime()
    kind, _, index = (device or "").partition(":")
    if kind not in ("", "cpu", "cuda") or (index and not index.isdecimal()):
        raise OdtkError(f"{option('device', device)}: an ONNX file runs on cpu, openvino, cuda or cuda:N")
    providers: list[Any] = ["CPUExecutionProvider"]
    if kind != "cpu" and _CUDA in ort.get_available_providers():
        with redirect_stdout(sys.stderr):  # it prints what it cannot find
            ort.preload_dlls()  # without this it does not find the CUDA libraries that pip installs, and uses the CPU
        providers.insert(0, (_CUDA, {"device_id": int(index or 0)}))
    options = ort.SessionOptions()
    options.log_severity_level = _LOG_ONLY_FATAL
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.add_session_config_entry("session.disable_quant_qdq", str(int(not integer_kernels)))
    if usable_cores() != os.cpu_count():
        options.intra_op_num_threads = usable_cores()  # it would count, and pin itself to, cores that are not ours
    try:
        session = ort.InferenceSession(model if isinstance(model, bytes) else os.fspath(model), options, providers)
    except Exception as error:  # ONNX Runtime's errors share no other base class
        if isinstance(model, bytes):
            raise  # a graph that odtk has just built
        raise OdtkError(f"{model}: ONNX Runtime cannot load it: {' '.join(str(error).split())}") from error
    never_destroy_in_child(session)
    if kind == "cuda" and _CUDA not in session.get_providers():
        raise OdtkError(
            f"{option('device', device)}: needs an NVIDIA GPU, and onnxruntime-gpu installed in place of onnxruntime"
        )
    return session


def with_dynamic_size(graph: bytes) -> bytes:
    """The graph with its input's height and width left open, for an export that `takes_smaller`."""
    model = require("onnx", "onnx").load_from_string(graph)
    _, height, width, _ = model.graph.input[0].type.tensor_type.shape.dim
    height.dim_param, width.dim_param = "height", "width"
    return model.SerializeToString()


class OnnxRuntime(ExportedRuntime):
    """`device` is cpu, cuda or cuda:N."""

    def __init__(self, model: PathLike, device: str | None = None, spin: bool = True) -> None:
        self._open = partial(open_session, device=device, spin=spin)
        self.session = self._open(model)
        info = decode_info(self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), model)
        if info.int8_with_fp16:  # to prepare integer kernels it would quantise the biases in FP16, which overflows
            self.session = self._open(model, integer_kernels=False)
        input_shape = self.session.get_inputs()[0].shape[1:]
        info.check_graph(input_shape, self.session.get_outputs()[0].shape[1], model)
        super().__init__(info, on_gpu=_CUDA in self.session.get_providers())
        # A fixed size runs fastest, so the size is opened up only when the first smaller image comes.
        has_fixed_size = isinstance(input_shape[0], int)
        self._fixed_graph = Path(model).read_bytes() if info.takes_smaller and has_fixed_size else None

    def run_graph(self, inputs: np.ndarray) -> GraphOutputs:
        if (graph := self._fixed_graph) and inputs.shape[1:] != self.info.input_shape:
            self.session, self._fixed_graph = self._open(with_dynamic_size(graph)), None
        return dict(zip(OUTPUTS, self.session.run(list(OUTPUTS), {INPUT: inputs}), strict=True))


class OpenVinoRuntime(ExportedRuntime):
    """Runs on the CPU. The graph is compiled on first use: once for its own size, and once for all other sizes."""

    def __init__(self, model: PathLike) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # importing would report usage
        self._core, self._lock = require("openvino", "openvino").Core(), threading.Lock()
        try:
            self._network = self._core.read_model(os.fspath(model))
        except RuntimeError as error:
            raise OdtkError(f"{model}: OpenVINO cannot load it: {str(error).strip().splitlines()[-1]}") from error
        key = ["framework", METADATA_KEY]
        info = decode_info(
            self._network.get_rt_info(key).astype(str) if self._network.has_rt_info(key) else None, model
        )
        (_, *input_shape), (_, capacity, _) = (
            [side.get_length() if side.is_static else None for side in port.get_partial_shape()]
            for port in (self._network.input(0), self._network.output(0))
        )
        info.check_graph(input_shape, capacity, model)
        super().__init__(replace(info, min_batch=1, max_batch=1), on_gpu=False)
        self._requests: dict[tuple[int, ...], Any] = {}
        never_destroy_in_child(self)

    def run_graph(self, inputs: np.ndarray) -> GraphOutputs:
        shape = inputs.shape if inputs.shape[1:] == self.info.input_shape else (1, -1, -1, inputs.shape[3])
        with self._lock:
            if shape not in self._requests:
                (network := self._network.clone()).reshape(list(shape))
                # Its default, bfloat16, would apply to the boxes too, and cannot hold a position to within a pixel.
                compiled = self._core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
                self._requests[shape] = compiled.create_infer_request()
            outputs = self._requests[shape].infer(inputs, share_inputs=True)
        return {name: outputs[name] for name in OUTPUTS}
