"""Triton's Python backend runs this: image files in, boxes in their own pixels out. `odtk/` lies beside it."""

import io
import json
import os
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.images.codecs import is_tiff
from odtk.inference import Detector
from odtk.inference.runtimes.export_format import (
    INPUT,
    METADATA_KEY,
    OUTPUTS,
    ExportedRuntime,
    ExportInfo,
    GraphOutputs,
    decode_info,
)


class _ServedNetwork(ExportedRuntime):
    """Asks the model that takes pixels, inside the same server."""

    def __init__(self, info: ExportInfo, name: str) -> None:
        super().__init__(info, on_gpu=True)
        self._name = name

    def run_graph(self, inputs: np.ndarray) -> GraphOutputs:
        answer = triton.InferenceRequest(
            model_name=self._name,
            inputs=[triton.Tensor(INPUT, inputs)],
            requested_output_names=list(OUTPUTS),
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if answer.has_error():
            raise RuntimeError(answer.error().message())
        return {name: triton.get_output_tensor_by_name(answer, name).as_numpy().copy() for name in OUTPUTS}


def _response(found: list[Detections]) -> Any:
    """Images of one request are padded with zeros to the longest; `count` says how many rows are real."""
    counts = np.array([[len(each)] for each in found], np.int32)
    tensors = [triton.Tensor("count", counts)]
    for name in ("boxes", "scores", "labels"):
        rows = np.zeros((len(found), counts.max(), *getattr(found[0], name).shape[1:]), OUTPUTS[name][0])
        for row, each in zip(rows, found, strict=True):
            row[: len(each)] = getattr(each, name)
        tensors.append(triton.Tensor(name, rows))
    return triton.InferenceResponse(tensors)


def _refusal(message: str) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(message, triton.TritonError.INVALID_ARG))


def _score_threshold(request: Any) -> float | None:
    """The request's own. It may come as text, since older clients cannot send a parameter that is a float."""
    given = json.loads(request.parameters() or "{}").get("score_threshold")
    try:
        return None if given is None else float(given)
    except ValueError:
        raise OdtkError(f"score_threshold {given!r}: must be a number") from None


def _save_images(request: Any, folder: Path) -> list[Path]:
    """Given files, a `Detector` reads large ones by windows, and heeds their nodata and their metres per pixel."""
    folder.mkdir()
    paths = []
    for index, content in enumerate(triton.get_input_tensor_by_name(request, "image").as_numpy().ravel()):
        name = f"image {index}"
        paths.append(folder / (f"{name}.tif" if is_tiff(io.BytesIO(content), name) else name))
        paths[-1].write_bytes(content)
    return paths


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        given = {key: each["string_value"] for key, each in json.loads(arguments["model_config"])["parameters"].items()}
        self.network = _ServedNetwork(decode_info(given[METADATA_KEY], arguments["model_name"]), given["network"])

    def _detect(self, requests: list[list[Path]], score_threshold: float | None) -> list[Any]:
        """One response for each request's images. If the batch fails they run apart, so only the one at fault does."""
        try:
            found = Detector(self.network, score_threshold).stream(path for paths in requests for path in paths)
            return [_response([next(found) for _ in paths]) for paths in requests]
        except OdtkError as error:
            if len(requests) == 1:
                return [_refusal(str(error).replace(f"{requests[0][0].parent}{os.sep}", ""))]
            return [self._detect([paths], score_threshold)[0] for paths in requests]

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = {}
        by_threshold: defaultdict[float | None, dict[int, list[Path]]] = defaultdict(dict)
        with TemporaryDirectory() as folder:
            for index, request in enumerate(requests):
                try:
                    by_threshold[_score_threshold(request)][index] = _save_images(request, Path(folder, str(index)))
                except OdtkError as error:
                    responses[index] = _refusal(str(error))
            for score_threshold, paths in by_threshold.items():
                responses.update(zip(paths, self._detect(list(paths.values()), score_threshold), strict=True))
        return [responses[index] for index in range(len(requests))]
