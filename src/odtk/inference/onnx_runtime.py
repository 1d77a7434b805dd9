"""Running an exported ONNX file on ONNX Runtime, without torch."""

import os
from typing import Any

import numpy as np

from odtk.detections import Detections
from odtk.errors import OdtkError, require
from odtk.files import PathLike
from odtk.inference.exported import INPUT, METADATA_KEY, OUTPUTS, decode_info


def open_session(model: PathLike | bytes, device: str | None = None) -> Any:
    """A session on this device, or else on the GPU where ONNX Runtime has one."""
    ort = require("onnxruntime", "onnx")
    kind, _, index = (device or "").partition(":")
    if kind not in ("", "cpu", "cuda") or (index and not index.isdecimal()):
        raise OdtkError(f"--device {device}: an ONNX file runs on cpu, cuda or cuda:N")
    providers: list[Any] = ["CPUExecutionProvider"]
    if kind != "cpu" and "CUDAExecutionProvider" in ort.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(index or 0)}))
    options = ort.SessionOptions()
    options.log_severity_level = 4  # errors come as exceptions
    if hasattr(os, "sched_getaffinity") and len(cores := os.sched_getaffinity(0)) != os.cpu_count():
        options.intra_op_num_threads = len(cores)  # it would count, and pin itself to, cores that are not ours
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


class OnnxRuntime:
    def __init__(self, model: PathLike, device: str | None = None) -> None:
        self.session = open_session(model, device)
        self.info = decode_info(self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), model)
        self.spec = self.info.spec
        self.fixed_size: tuple[int, int] | None = self.info.size
        self.batch_pixels = 1 << (23 if "CUDAExecutionProvider" in self.session.get_providers() else 18)

    def __call__(self, pixels: np.ndarray, score_threshold: float) -> list[Detections]:
        outputs = self.session.run(list(OUTPUTS), {INPUT: self.info.as_input(pixels)})
        return self.info.detections(dict(zip(OUTPUTS, outputs, strict=True)), score_threshold)
