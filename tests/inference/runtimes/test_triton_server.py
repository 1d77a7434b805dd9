"""Faults in reaching a server. tests/deploy/test_triton.py talks to a real one."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest

import odtk
from tests.exports import need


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
