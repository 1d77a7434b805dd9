"""Running a model on a Triton server, over HTTP or gRPC. Images are scaled and tiled here, as for any runtime."""

import hashlib
import json
import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, option, require
from odtk.inference.runtimes.export_format import (
    INPUT,
    METADATA_KEY,
    OUTPUTS,
    ExportedRuntime,
    GraphOutputs,
    decode_info,
)

NETWORK_SUFFIX = "_network"  # ends the name of the model that takes pixels; the one without it takes image files
CHECKSUM_KEY = "odtk_sha256"  # the parameter that holds the hash of the model's file
_REQUESTS_IN_FLIGHT = 4  # so that the server works on one while another travels
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 600
_MAX_ANSWER_BYTES = 1 << 30
_NO_ANSWER = "no answer from a Triton server"


def load(model: PathLike, device: str | None) -> ExportedRuntime:
    if device is not None:
        raise OdtkError(f"{option('device', device)}: the server at {model} chooses its own")
    return TritonRuntime(str(model))


def triton_type(dtype: str) -> str:
    return dtype.upper().replace("FLOAT", "FP")


class _HttpClient:
    """tritonclient's HTTP client, with a connection for each thread, since it is not thread-safe."""

    def __init__(self, scheme: str, address: str) -> None:
        require("geventhttpclient", "triton")  # without it, tritonclient.http raises a RuntimeError
        self.library = require("tritonclient.http", "triton")
        self._scheme, self._address, self._of_thread = scheme, address, threading.local()

    def call(self, method: str, *arguments: Any) -> Any:
        from http.client import HTTPException

        from gevent.ssl import create_default_context

        if not hasattr(self._of_thread, "client"):
            self._of_thread.client = self.library.InferenceServerClient(
                self._address,
                connection_timeout=_CONNECT_SECONDS,
                network_timeout=_ANSWER_SECONDS,
                ssl=self._scheme == "https",
                ssl_context_factory=create_default_context,  # checks the server's certificate
                max_response_size=_MAX_ANSWER_BYTES,
            )
        url = f"{self._scheme}://{self._address}"
        try:
            return getattr(self._of_thread.client, method)(*arguments)
        except (OSError, HTTPException) as error:
            raise OdtkError(f"{url}: {_NO_ANSWER}: {error}") from error
        except self.library.InferenceServerException as error:
            reason = ", but not as Triton does" if error.debug_details() else f": {error.message()}"
            raise OdtkError(f"{url}: answered with status {error.status()}{reason}") from error
        except ValueError as error:  # the answer is not JSON
            raise OdtkError(f"{url}: answered, but not as Triton does") from error


class _GrpcClient:
    """tritonclient's gRPC client, with answers in the same form as the HTTP one's."""

    def __init__(self, address: str) -> None:
        require("grpc", "triton")  # without it, tritonclient.grpc raises a RuntimeError
        self.library = require("tritonclient.grpc", "triton")
        self._address, self._client = address, self.library.InferenceServerClient(address)

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            if method == "infer":
                return self._client.infer(*arguments, client_timeout=_ANSWER_SECONDS)
            answer = getattr(self._client, method)(*arguments, as_json=True, client_timeout=_CONNECT_SECONDS)
        except self.library.InferenceServerException as error:
            unreachable = f"{_NO_ANSWER}: " if "UNAVAILABLE" in str(error.status()) else ""
            raise OdtkError(f"grpc://{self._address}: {unreachable}{error.message()}") from error
        return answer.get("models", []) if method == "get_model_repository_index" else answer.get("config", answer)


class TritonRuntime(ExportedRuntime):
    """`url` is http://, https:// or grpc://, then HOST:PORT, then /MODEL unless the server has only one of odtk's.

    `fingerprint` changes whenever the served weights or their metadata do.
    """

    def __init__(self, url: str) -> None:
        self._scheme, self._address, name = _parse_url(url)
        self._connect()
        self._model = name.removesuffix(NETWORK_SUFFIX) + NETWORK_SUFFIX if name else self._only_model(url)
        config = self._client.call("get_model_config", self._model)
        parameters = {key: each.get("string_value") for key, each in config.get("parameters", {}).items()}
        super().__init__(decode_info(parameters.get(METADATA_KEY), url), on_gpu=True)
        versions = self._client.call("get_model_metadata", self._model).get("versions")
        identity = [parameters[METADATA_KEY], parameters.get(CHECKSUM_KEY), versions]
        self.fingerprint: str = hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def _connect(self) -> None:
        is_grpc = self._scheme == "grpc"
        self._client = _GrpcClient(self._address) if is_grpc else _HttpClient(self._scheme, self._address)
        self._threads, self._process_id = ThreadPoolExecutor(_REQUESTS_IN_FLIGHT), os.getpid()

    def _only_model(self, url: str) -> str:
        ready = [
            each["name"] for each in self._client.call("get_model_repository_index") if each.get("state") == "READY"
        ]
        names = [name for name in ready if name.endswith(NETWORK_SUFFIX)]
        if not names:
            raise OdtkError(f"{url}: serves no model of odtk's")
        if len(names) > 1:
            served = ", ".join(name.removesuffix(NETWORK_SUFFIX) for name in names)
            raise OdtkError(f"{url}: add one of its models to the URL: {served}")
        return names[0]

    def _run_batches(self, batches: Sequence[np.ndarray]) -> Iterable[GraphOutputs]:
        if self._process_id != os.getpid():  # a forked child has none of the threads, and must not share connections
            self._connect()
        return self._threads.map(self._run_batch, batches)

    def run_graph(self, inputs: np.ndarray) -> GraphOutputs:
        tensor = self._client.library.InferInput(INPUT, inputs.shape, triton_type(inputs.dtype.name))
        tensor.set_data_from_numpy(inputs)
        answer = self._client.call("infer", self._model, [tensor])
        return {name: answer.as_numpy(name) for name in OUTPUTS}


def _parse_url(url: str) -> tuple[str, str, str]:
    """The scheme, the server's address with any path that leads to it, and the model's name, which may be empty."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError("no host")
    except ValueError as error:
        raise OdtkError(f"{url}: expected a URL such as http://HOST:8000/MODEL ({error})") from error
    base, is_kserve_path, rest = parts.path.rstrip("/").partition("/v2/models/")
    if is_kserve_path:
        name = rest.split("/")[0]
    else:
        base, _, name = base.rpartition("/")
    return parts.scheme, parts.netloc + ("" if parts.scheme == "grpc" else base), unquote(name)
