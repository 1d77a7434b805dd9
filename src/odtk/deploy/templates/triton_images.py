"""Triton's Python backend runs this: image files in, boxes in their own pixels out. `odtk/` lies beside it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.images import decode_image
from odtk.images.preprocess import check_pixels
from odtk.inference import Detector
from odtk.inference.runtimes.export_format import INPUT, METADATA_KEY, OUTPUTS, ExportedRuntime, ExportInfo, decode_info


class _Network(ExportedRuntime):
    """Asks the model that takes pixels, inside the same server."""

    def __init__(self, info: ExportInfo, name: str) -> None:
        super().__init__(info, on_gpu=True)
        self._name = name

    def outputs(self, inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        answer = triton.InferenceRequest(
            model_name=self._name,
            inputs=[triton.Tensor(INPUT, inputs)],
            requested_output_names=list(OUTPUTS),
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if answer.has_error():
            raise RuntimeError(answer.error().message())
        return {name: triton.get_output_tensor_by_name(answer, name).as_numpy().copy() for name in OUTPUTS}


def _answer(found: list[Detections]) -> Any:
    """Images of one request are padded with zeros to the longest; `count` says how many rows are real."""
    most, tensors = max(map(len, found)), [triton.Tensor("count", np.array([[len(each)] for each in found], np.int32))]
    for name in ("boxes", "scores", "labels"):
        rows = np.zeros((len(found), most, *getattr(found[0], name).shape[1:]), OUTPUTS[name][0])
        for row, each in zip(rows, found, strict=True):
            row[: len(each)] = getattr(each, name)
        tensors.append(triton.Tensor(name, rows))
    return triton.InferenceResponse(tensors)


def _refusal(error: OdtkError) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(str(error), triton.TritonError.INVALID_ARG))


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        given = {key: each["string_value"] for key, each in json.loads(arguments["model_config"])["parameters"].items()}
        info = decode_info(given[METADATA_KEY], arguments["model_name"])
        self.detector = Detector(_Network(info, given["network"]), info.score_threshold)

    def _images(self, request: Any) -> list[np.ndarray]:
        files = triton.get_input_tensor_by_name(request, "image").as_numpy().ravel()
        return [check_pixels(decode_image(data), self.detector.spec.input, "image") for data in files]

    def _detect(self, jobs: list[list[np.ndarray]]) -> list[Any]:
        """One answer a request. If the batch fails they run apart, so that only the one at fault does."""
        try:
            found = self.detector.stream(image for images in jobs for image in images)
            return [_answer([next(found) for _ in images]) for images in jobs]
        except OdtkError as error:
            return [_refusal(error)] if len(jobs) == 1 else [self._detect([images])[0] for images in jobs]

    def execute(self, requests: list[Any]) -> list[Any]:
        answers, jobs = {}, {}
        for index, request in enumerate(requests):
            try:
                jobs[index] = self._images(request)
            except OdtkError as error:
                answers[index] = _refusal(error)
        answers.update(zip(jobs, self._detect(list(jobs.values())), strict=True))
        return [answers[index] for index in range(len(requests))]
