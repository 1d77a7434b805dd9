"""Triton's Python backend runs this in place of its ONNX Runtime or TensorRT backend. `odtk/` lies beside it."""

import json
from itertools import batched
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
        """Triton batches only requests of one shape. They run in the batches that are fastest for the runtime."""
        inputs = [triton.get_input_tensor_by_name(request, INPUT).as_numpy() for request in requests]
        images = [each[index : index + 1] for each in inputs for index in range(len(each))]
        image_pixels = images[0].size // self.runtime.spec.input.bands
        batch_size = min(max(self.runtime.batch_pixels // image_pixels, 1), self.runtime.info.max_batch)
        results = [
            self.runtime.outputs(np.concatenate(batch) if len(batch) > 1 else batch[0])
            for batch in batched(images, batch_size)
        ]
        request_ends = np.cumsum([len(each) for each in inputs])[:-1]
        outputs = [np.split(np.concatenate([each[name] for each in results]), request_ends) for name in OUTPUTS]
        return [triton.InferenceResponse(list(map(triton.Tensor, OUTPUTS, row))) for row in zip(*outputs, strict=True)]
