"""The client, against stand-ins for a server. tests/deploy/targets/test_triton.py talks to a real one."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from importlib.util import find_spec

import numpy as np
import pytest

import odtk
from tests.exports import TINY_EXPORT, need


@pytest.fixture(autouse=True)
def _client():
    need(find_spec("tritonclient"), "Triton's client: pip install '.[triton]'")


@pytest.mark.parametrize("scheme", ["http", "https", "grpc"])
def test_a_closed_port(scheme):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(odtk.OdtkError, match="no answer from a Triton server"):
            odtk.Detector.load(f"{scheme}://127.0.0.1:{ours.getsockname()[1]}/cars")


def test_another_kind_of_server():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(odtk.OdtkError, match="status 501, but not as Triton does"):
            odtk.Detector.load(f"http://127.0.0.1:{server.server_port}/cars")


@pytest.mark.parametrize("url", ["http://", "grpc://127.0.0.1:port/cars"])
def test_a_malformed_url(url):
    with pytest.raises(odtk.OdtkError, match="expected a URL"):
        odtk.Detector.load(url)


@pytest.fixture
def stand_in():
    """A server whose `parameters`, `versions` and `outputs` a test sets."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, content):
            body = json.dumps(content).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            parameters = {key: {"string_value": value} for key, value in server.parameters.items()}
            self.answer({"parameters": parameters} if self.path.endswith("/config") else {"versions": server.versions})

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer({"outputs": server.outputs})

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.versions = f"http://127.0.0.1:{server.server_port}/cars", ["1"]
        server.parameters = {"odtk": odtk.Detector.load(TINY_EXPORT).runtime.info.encode()}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_fingerprint_follows_the_weights_the_metadata_and_the_version(stand_in):
    def fingerprint():
        return odtk.Detector.load(stand_in.url).runtime.fingerprint

    seen = [fingerprint()]
    assert fingerprint() == seen[0]
    stand_in.parameters["odtk_sha256"] = "of other weights"
    seen.append(fingerprint())
    stand_in.parameters["odtk"] = stand_in.parameters["odtk"].replace('"van"', '"bus"')
    seen.append(fingerprint())
    stand_in.versions = ["2"]
    assert len({*seen, fingerprint()}) == 4


def test_the_candidates_of_an_earlier_torchscript_model_go_through_nms(stand_in):
    stored = json.loads(stand_in.parameters["odtk"]) | {"target": "torchscript", "capacity": 3, "takes_smaller": False}
    stand_in.parameters["odtk"] = json.dumps(stored)
    boxes = [[20, 20, 30, 10, 0], [21, 20, 30, 10, 0], [20, 50, 30, 10, 0]]
    stand_in.outputs = [
        {"name": name, "datatype": kind, "shape": [1, *np.shape(values)], "data": np.ravel(values).tolist()}
        for name, kind, values in [
            ("boxes", "FP32", boxes),
            ("scores", "FP32", [0.9, 0.8, 0.7]),
            ("labels", "INT32", [0, 0, 0]),
            ("count", "INT32", [3]),
            ("overflow", "INT32", [0]),
        ]
    ]
    assert odtk.Detector.load(stand_in.url)(np.zeros((64, 64, 3), np.uint8)).boxes.tolist() == boxes[::2]
