"""Running a model on a Triton server, over HTTP or gRPC. Images are scaled and tiled here, as for any runtime."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import numpy as np

from odtk.errors import OdtkError, require
from odtk.inference.runtimes.export_format import INPUT, METADATA_KEY, OUTPUTS, ExportedRuntime, decode_info

NETWORK = "_network"  # ends the name of the model that takes pixels; the one without it takes an image file
_IN_FLIGHT = 4  # requests, so that the server works on one while another travels
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 600


def triton_type(dtype: str) -> str:
    return dtype.upper().replace("FLOAT", "FP")


class _Http:
    """KServe's protocol, with Triton's extension for binary tensors."""

    def __init__(self, root: str) -> None:
        self._urllib3 = urllib3 = require("urllib3", "triton")
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=_ANSWER_SECONDS)
        self._root, self._pool = root, urllib3.PoolManager(timeout=timeout, retries=False, maxsize=_IN_FLIGHT)

    def _ask(self, path: str, head: object = None, data: memoryview | bytes = b"") -> tuple[Any, memoryview]:
        text = b"" if head is None else json.dumps(head).encode()
        headers = {"Content-Length": str(len(text) + len(data))}
        if data:
            headers["Inference-Header-Content-Length"] = str(len(text))
        try:
            reply = self._pool.request(
                "POST" if text else "GET", f"{self._root}/v2/{path}", body=[text, data], headers=headers
            )
        except self._urllib3.exceptions.HTTPError as error:
            raise OdtkError(f"{self._root}: no answer from a Triton server: {error.__cause__ or error}") from error
        try:
            split = int(reply.headers.get("Inference-Header-Content-Length", len(reply.data)))
            answer = json.loads(reply.data[:split])
        except ValueError as error:
            raise OdtkError(f"{self._root}: answered with status {reply.status}, but not as Triton does") from error
        if reply.status != 200:
            raise OdtkError(f"{self._root}: answered with status {reply.status}: {answer}")
        return answer, memoryview(reply.data)[split:]

    def models(self) -> list[str]:
        return [each["name"] for each in self._ask("repository/index", {"ready": True})[0]]

    def config(self, model: str) -> Any:
        return self._ask(f"models/{quote(model)}/config")[0]

    def infer(self, model: str, inputs: np.ndarray) -> dict[str, np.ndarray]:
        tensor = {"name": INPUT, "shape": inputs.shape, "datatype": triton_type(inputs.dtype.name)}
        head = {
            "inputs": [{**tensor, "parameters": {"binary_data_size": inputs.nbytes}}],
            "parameters": {"binary_data_output": True},
        }
        answer, data = self._ask(f"models/{quote(model)}/infer", head, inputs.data.cast("B"))
        outputs = {}
        for each in answer["outputs"]:
            size = each["parameters"]["binary_data_size"]
            outputs[each["name"]] = np.frombuffer(data[:size], OUTPUTS[each["name"]][0]).reshape(each["shape"])
            data = data[size:]
        return outputs


class _Grpc:
    def __init__(self, address: str) -> None:
        self._grpc = require("tritonclient.grpc", "triton")
        self._address, self._client = address, self._grpc.InferenceServerClient(address)

    def _ask(self, method: Any, *arguments: Any, seconds: int = _CONNECT_SECONDS) -> Any:
        try:
            return method(*arguments, client_timeout=seconds)
        except self._grpc.InferenceServerException as error:
            unreached = "no answer from a Triton server: " if "UNAVAILABLE" in str(error.status()) else ""
            raise OdtkError(f"grpc://{self._address}: {unreached}{error.message()}") from error

    def models(self) -> list[str]:
        return [
            each.name for each in self._ask(self._client.get_model_repository_index).models if each.state == "READY"
        ]

    def config(self, model: str) -> Any:
        parameters = self._ask(self._client.get_model_config, model).config.parameters
        return {"parameters": {key: {"string_value": each.string_value} for key, each in parameters.items()}}

    def infer(self, model: str, inputs: np.ndarray) -> dict[str, np.ndarray]:
        tensor = self._grpc.InferInput(INPUT, inputs.shape, triton_type(inputs.dtype.name))
        tensor.set_data_from_numpy(inputs)
        answer = self._ask(self._client.infer, model, [tensor], seconds=_ANSWER_SECONDS)
        return {name: answer.as_numpy(name) for name in OUTPUTS}


class TritonRuntime(ExportedRuntime):
    """`url` is http://, https:// or grpc://, then HOST:PORT, then /MODEL unless the server has only one of odtk's."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0:
                raise ValueError("no host")
        except ValueError as error:
            raise OdtkError(f"{url}: expected a URL such as http://HOST:8000/MODEL ({error})") from error
        prefix, official, rest = parts.path.rstrip("/").partition("/v2/models/")
        prefix, _, name = (prefix, "", rest.split("/")[0]) if official else prefix.rpartition("/")
        self._server = (
            _Grpc(parts.netloc) if parts.scheme == "grpc" else _Http(f"{parts.scheme}://{parts.netloc}{prefix}")
        )
        self._model = unquote(name).removesuffix(NETWORK) + NETWORK if name else self._only_model(url)
        metadata = self._server.config(self._model).get("parameters", {}).get(METADATA_KEY, {}).get("string_value")
        super().__init__(decode_info(metadata, url), on_gpu=True)
        self._map = ThreadPoolExecutor(_IN_FLIGHT).map

    def _only_model(self, url: str) -> str:
        names = [name for name in self._server.models() if name.endswith(NETWORK)]
        if len(names) != 1:
            served = ", ".join(name.removesuffix(NETWORK) for name in names)
            raise OdtkError(
                f"{url}: add one of its models to the URL: {served}" if names else f"{url}: serves no model of odtk's"
            )
        return names[0]

    def outputs(self, inputs: np.ndarray) -> Mapping[str, np.ndarray]:
        return self._server.infer(self._model, inputs)
