"""Video files and streams, in and out, through PyAV."""

import os
import re
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, require

TIMEOUT = 20  # seconds that a network stream may stay silent
_TICK = Fraction(1, 90_000)
_BT601 = 6
# An MP4 is written in fragments, which play even if the process is killed, and becomes a plain one when closed.
_FRAGMENTS = {"movflags": "hybrid_fragmented+frag_keyframe"}
CONTAINERS: dict[str, dict[str, str]] = {".mp4": _FRAGMENTS, ".mov": _FRAGMENTS, ".mkv": {}}


class Frame(NamedTuple):
    time: float  # seconds since the first frame
    rgb: np.ndarray


def is_url(source: PathLike) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.-]+://", os.fspath(source)))


def _public_name(url: str) -> str:
    """The address without its password, path or query, any of which may be a secret."""
    parts = re.fullmatch(r"(.*?://)(?:[^/?#]*@)?([^/?#@]*)([/?#][^@]*)?", url)
    return parts[1] + parts[2] if parts else "the stream"


class VideoReader:
    """The frames of a file, a URL, or standard input ("-"), upright and all of one size.

    Damage does not raise once the video is open: reading goes on as far as it can, and `fault` says what happened.
    """

    def __init__(self, source: PathLike) -> None:
        self._av = require("av", "video")
        self.name = target = os.fspath(source)
        self.fault: str | None = None
        if target == "-":
            self.name, target = "standard input", "pipe:0"
        elif is_url(target):
            self.name = _public_name(target)
        else:
            target = f"file:{target}"  # or FFmpeg would take "12:30.mp4" for a protocol
        try:
            timeout = TIMEOUT if is_url(source) else None
            self._container = self._av.open(target, timeout=timeout)
        except self._av.FFmpegError as error:
            raise OdtkError(f"{self.name}: cannot be read as a video: {self._reason(error)}") from None
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise OdtkError(f"{self.name}: holds no video that can be decoded")
        self.rate: Fraction = self._stream.guessed_rate or self._stream.average_rate or Fraction(25)
        self.seconds: float | None = self._container.duration and self._container.duration / self._av.time_base
        if self._container.format.name == "avi":  # FFmpeg shortens a cut-off AVI's duration to fit the file
            self.seconds = float(self._stream.frames * self._stream.time_base) or None

    def _reason(self, error: Any) -> str:
        return f"nothing arrived for {TIMEOUT} s" if isinstance(error, self._av.ExitError) else error.strerror

    def _decoded(self) -> Iterator[Any]:
        packets, reached, started = 0, 0.0, False
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index != self._stream.index:
                    continue
                packets += packet.size > 0
                try:
                    for frame in packet.decode():
                        started = True
                        yield frame
                except self._av.InvalidDataError:
                    if started:  # a stream joined between key frames always begins like this
                        self.fault = "has damaged frames, which were skipped"
        except self._av.FFmpegError as error:
            self.fault = f"broke off: {self._reason(error)}"
            return
        # A cut-off file often just ends, short of the length in its header.
        if self.seconds and 0 < reached < self.seconds - 0.5 and not 0 < self._stream.frames <= packets:
            self.fault = f"is cut off at {reached:.1f} s of {self.seconds:.1f} s"

    def __iter__(self) -> Iterator[Frame]:
        converter, size, offset, last = self._av.video.reformatter.VideoReformatter(), None, 0.0, None
        with self._container:
            for frame in self._decoded():
                size = size or (frame.width, frame.height)
                rgb = converter.reformat(frame, *size, "rgb24").to_ndarray()
                now = 0.0 if last is None else last + 1 / self.rate
                if frame.time is not None:
                    if (
                        last is None or frame.time + offset <= last
                    ):  # a stream's clock may start anywhere, and jump back
                        offset = now - frame.time
                    now = frame.time + offset
                last = now
                yield Frame(now, np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90))))


class VideoWriter:
    """An H.264 video in one of CONTAINERS, which keeps the frames' own times."""

    def __init__(self, path: Path, rate: Fraction, height: int, width: int) -> None:
        self._av = require("av", "video")
        options = {**CONTAINERS[path.suffix.lower()], "flush_packets": "1"}
        self._container = self._av.open(f"file:{path}", "w", container_options=options)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "veryfast"}, time_base=_TICK)
        self._padding = (0, height % 2, 0, width % 2)  # H.264's colour planes need even sides
        codec = self._stream.codec_context
        codec.width, codec.height, codec.time_base = width + width % 2, height + height % 2, _TICK
        codec.pix_fmt, codec.colorspace, codec.gop_size, codec.max_b_frames = "yuv420p", _BT601, round(2 * rate), 0
        self._tick, self._duration = -1, round(1 / (rate * _TICK))

    def _mux(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._duration  # or players would drop the last frame
            self._container.mux(packet)

    def write(self, frame: Frame) -> None:
        rgb = cv2.copyMakeBorder(frame.rgb, *self._padding, cv2.BORDER_REPLICATE) if any(self._padding) else frame.rgb
        picture = self._av.VideoFrame.from_ndarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), "yuv420p")
        self._tick = max(round(frame.time / _TICK), self._tick + 1)
        picture.pts, picture.time_base = self._tick, _TICK
        self._mux(picture)

    def close(self) -> None:
        with self._container:
            self._mux(None)


def default_stem(source: PathLike) -> str:
    """What to call a video's results. A stream cannot be read again, so its results never take an old name."""
    if is_url(source) or not Path(source).is_file():
        return time.strftime("stream-%Y%m%d-%H%M%S-tracks")
    return f"{Path(source).stem}-tracks"
