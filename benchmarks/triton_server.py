"""A real Triton server on loopback, from the environment that .ci/install-tools makes. The tests use it too."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

VENV = Path(__file__).parents[1] / ".venv-triton"


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextmanager
def serving(repository: Path) -> Iterator[tuple[str, str]]:
    """Yields the HTTP and gRPC addresses, once every model is ready."""
    (home,) = VENV.glob("lib/python3.??/site-packages/pytriton/tritonserver")
    (http, grpc), log = _free_ports(), repository.with_suffix(".log")
    command = [
        home / "bin" / "tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        *("--http-address=127.0.0.1", f"--http-port={http}", "--grpc-address=127.0.0.1", f"--grpc-port={grpc}"),
        *("--allow-metrics=false", "--exit-timeout-secs=1"),
    ]
    paths = {"PATH": f"{VENV / 'bin'}:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(VENV / "lib")}
    isolation = {"PYTHONPATH": "", "PYTHONNOUSERSITE": "1"}  # so that it has only what requirements.txt lists
    with log.open("wb") as output:
        server = subprocess.Popen(command, env=os.environ | paths | isolation, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while not (b"Started HTTPService" in log.read_bytes() and _listening(http)):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Triton did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        yield f"127.0.0.1:{http}", f"127.0.0.1:{grpc}"
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def ask(client: Any, model: str, *files: bytes, **parameters: object) -> dict[str, np.ndarray]:
    """Send image files through tritonclient's gRPC client."""
    from tritonclient.grpc import InferInput

    images = InferInput("image", [len(files), 1], "BYTES")
    images.set_data_from_numpy(np.array(files, object)[:, None])
    answer = client.infer(model, [images], parameters=parameters)
    return {name: answer.as_numpy(name) for name in ("boxes", "scores", "labels", "count")}
