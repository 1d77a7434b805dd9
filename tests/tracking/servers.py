"""Loopback servers that stand in for cameras."""

import re
import socket
import struct
from contextlib import contextmanager, suppress
from threading import Event, Thread

import av

from tests.videos import RATE


@contextmanager
def _loopback(answer):
    """Call `answer` with the first client's socket, and an event that is set when the test is over."""
    done = Event()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with suppress(ConnectionError), server.accept()[0] as client:
                answer(client, done)

        Thread(target=serve, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.getsockname()[1]}"
        finally:
            done.set()


def serving(content, then_hang=False):
    def answer(client, done):
        client.sendall(content)
        if then_hang:
            done.wait(10)

    return _loopback(answer)


def _interleaved_rtp(h264_path):
    """Each NAL unit as one RTP packet, framed for the RTSP connection itself."""
    sequence = 0
    with av.open(h264_path) as container:
        for frame, packet in enumerate(container.demux()):
            units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
            for number, unit in enumerate(units, 1):
                sequence += 1
                marker = 0x80 * (number == len(units))
                rtp = struct.pack(">BBHII", 0x80, marker | 96, sequence, frame * 90_000 // RATE, 1) + unit
                yield struct.pack(">cBH", b"$", 0, len(rtp)) + rtp


def rtsp_camera(h264_path, transports):
    """Plays a raw H.264 file over TCP, and appends each transport that the client asks for to `transports`."""
    description = "v=0\r\ns=test\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    def answer(client, _):
        with client.makefile("r") as lines:
            while request := lines.readline():
                method = request.split()[0]
                headers = dict(line.strip().split(": ", 1) for line in iter(lines.readline, "\n"))
                reply, body = f"RTSP/1.0 200 OK\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\n", ""
                if method == "DESCRIBE":
                    reply, body = f"{reply}Content-Length: {len(description)}\r\n", description
                elif method == "SETUP":
                    transports.append(headers["Transport"])
                    if "TCP" not in headers["Transport"]:
                        return
                    reply += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                client.sendall(f"{reply}\r\n{body}".encode())
                if method == "PLAY":
                    client.sendall(b"".join(_interleaved_rtp(h264_path)))
                    client.shutdown(socket.SHUT_WR)
                    client.recv(4096)
                    return

    return _loopback(answer)
