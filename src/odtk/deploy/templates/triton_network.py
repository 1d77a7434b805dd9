"""Triton's Python backend runs this in place of its ONNX Runtime or TensorRT backend. `odtk/` lies beside it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from odtk.inference.runtimes.export_format import INPUT, OUTPUTS, ExportedRuntime
from odtk.inference.runtimes.onnx import OnnxRuntime
from odtk.inference.runtimes.tensorrt import TensorRTRuntime


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        path = Path(__file__).with_name(json.loads(arguments["model_config"])["parameters"]["file"]["string_value"])
        # The server's other processes need the cores that idle threads would spin on.
        self.runtime: ExportedRuntime = (
            OnnxRuntime(path, spin=False) if path.suffix == ".onnx" else TensorRTRuntime(path)
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        batches = [triton.get_input_tensor_by_name(request, INPUT).as_numpy() for request in requests]
        images = [batch[index : index + 1] for batch in batches for index in range(len(batch))]
        step = max(self.runtime.batch_pixels * self.runtime.spec.input.bands // images[0].size, 1)
        groups = [images[start : start + step] for start in range(0, len(images), step)]
        results = [self.runtime.outputs(np.concatenate(group) if group[1:] else group[0]) for group in groups]
        ends = np.cumsum([len(batch) for batch in batches])[:-1]
        columns = [np.split(np.concatenate([each[name] for each in results]), ends) for name in OUTPUTS]
        return [triton.InferenceResponse(list(map(triton.Tensor, OUTPUTS, row))) for row in zip(*columns, strict=True)]
