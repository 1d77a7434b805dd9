"""Running an exported ONNX file on ONNX Runtime or OpenVINO, without torch."""

import os
import sys
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from odtk._utils.atomic import PathLike
from odtk._utils.cpu import usable_cores
from odtk.errors import OdtkError, require
from odtk.inference.runtimes.export_format import INPUT, METADATA_KEY, OUTPUTS, ExportedRuntime, decode_info


def open_session(model: PathLike | bytes, device: str | None = None, spin: bool = True) -> Any:
    """A session on this device, or else on the GPU where ONNX Runtime has one. Without `spin`, idle threads sleep."""
    ort = require("onnxruntime", "onnx")
    kind, _, index = (device or "").partition(":")
    if kind not in ("", "cpu", "cuda") or (index and not index.isdecimal()):
        raise OdtkError(f"--device {device}: an ONNX file runs on cpu, openvino, cuda or cuda:N")
    providers: list[Any] = ["CPUExecutionProvider"]
    if kind != "cpu" and "CUDAExecutionProvider" in ort.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(index or 0)}))
    options = ort.SessionOptions()
    options.log_severity_level = 4  # errors come as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    if usable_cores() != os.cpu_count():
        options.intra_op_num_threads = usable_cores()  # it would count, and pin itself to, cores that are not ours
    try:
        session = ort.InferenceSession(model if isinstance(model, bytes) else os.fspath(model), options, providers)
    except Exception as error:  # ONNX Runtime's errors share no other base class
        name = "the exported graph" if isinstance(model, bytes) else model
        raise OdtkError(f"{name}: ONNX Runtime cannot load it: {' '.join(str(error).split())}") from error
    if kind == "cuda" and "CUDAExecutionProvider" not in session.get_providers():
        raise OdtkError(
            f"--device {device}: needs an NVIDIA GPU, and onnxruntime-gpu installed in place of onnxruntime"
        )
    return session


class _OpenVino:
    """Compiles the graph for its own size, where it is fastest, and for any other size, each on first use."""

    def __init__(self, model: PathLike) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # importing would report usage
        self._core, self._lock = require("openvino", "openvino").Core(), threading.Lock()
        try:
            self._network = self._core.read_model(os.fspath(model))
        except RuntimeError as error:
            raise OdtkError(f"{model}: OpenVINO cannot load it: {str(error).strip().splitlines()[-1]}") from error
        key = ["framework", METADATA_KEY]
        metadata = self._network.get_rt_info(key).astype(str) if self._network.has_rt_info(key) else None
        self.info = replace(decode_info(metadata, model), max_batch=1)
        self._requests: dict[tuple[int, ...], Any] = {}

    def __call__(self, inputs: np.ndarray) -> Any:
        shape = inputs.shape if inputs.shape[1:] == self.info.input_shape else (1, -1, -1, inputs.shape[3])
        with self._lock:
            if shape not in self._requests:
                (network := self._network.clone()).reshape(list(shape))
                # Its default, bfloat16, would apply to the boxes too, and cannot hold a position to within a pixel.
                compiled = self._core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
                self._requests[shape] = compiled.create_infer_request()
            return self._requests[shape].infer(inputs, share_inputs=True)


def with_free_size(graph: bytes) -> bytes:
    """The graph with its input's height and width left open, for an export that `takes_smaller`."""
    model = require("onnx", "onnx").load_from_string(graph)
    _, height, width, _ = model.graph.input[0].type.tensor_type.shape.dim
    height.dim_param, width.dim_param = "height", "width"
    return model.SerializeToString()


class OnnxRuntime(ExportedRuntime):
    """`device` is cpu, cuda or cuda:N for ONNX Runtime, or openvino to run on the CPU with OpenVINO."""

    def __init__(self, model: PathLike, device: str | None = None, spin: bool = True) -> None:
        self._open, self._openvino = partial(open_session, device=device, spin=spin), None
        if device == "openvino":
            self._openvino = _OpenVino(model)
            super().__init__(self._openvino.info, on_gpu=False)
            return
        self.session = self._open(model)
        info = decode_info(self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), model)
        super().__init__(info, on_gpu="CUDAExecutionProvider" in self.session.get_providers())
        tied = info.takes_smaller and isinstance(self.session.get_inputs()[0].shape[1], int)
        self._graph = Path(model).read_bytes() if tied else None  # kept until the first smaller image

    def outputs(self, inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        if self._openvino:
            return self._openvino(inputs)
        if (graph := self._graph) and inputs.shape[1:] != self.info.input_shape:
            self.session, self._graph = self._open(with_free_size(graph)), None
        return dict(zip(OUTPUTS, self.session.run(list(OUTPUTS), {INPUT: inputs}), strict=True))
