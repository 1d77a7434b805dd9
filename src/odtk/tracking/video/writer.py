"""Encoding the annotated video."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from odtk.errors import require
from odtk.tracking.video.reader import Frame

# An MP4 is written in fragments, which play even if it is never finished, and becomes a plain one when it is closed.
_FRAGMENTED = {"movflags": "hybrid_fragmented+frag_keyframe"}
_CONTAINER_OPTIONS: dict[str, dict[str, str]] = {".mp4": _FRAGMENTED, ".mov": _FRAGMENTED, ".mkv": {}}
VIDEO_SUFFIXES = tuple(_CONTAINER_OPTIONS)

_COMMENT = "Written by odtk track"  # in the file's metadata, so that a later run knows which videos it may replace
_TIME_BASE = Fraction(1, 90_000)
_KEY_FRAME_SECONDS = 2
_BT601 = 6  # FFmpeg's number for the colour matrix that OpenCV converts with


def is_annotated_video(path: Path) -> bool:
    """Whether a `VideoWriter` wrote this file."""
    av = require("av", "video")
    try:
        with av.open(f"file:{path}") as container:
            return _COMMENT in container.metadata.values()  # Matroska spells the key in capitals
    except av.FFmpegError:
        return False


class VideoWriter:
    """Writes H.264 to a file that ends in one of VIDEO_SUFFIXES, and keeps each frame's own time."""

    def __init__(self, path: Path, frame_rate: Fraction, height: int, width: int) -> None:
        self._av = require("av", "video")
        options = {**_CONTAINER_OPTIONS[path.suffix.lower()], "flush_packets": "1"}
        self._container = self._av.open(f"file:{path}", "w", container_options=options)
        self._container.metadata["comment"] = _COMMENT
        self._stream = self._container.add_stream("libx264", frame_rate, {"preset": "veryfast"}, time_base=_TIME_BASE)
        self._padding = (0, height % 2, 0, width % 2)  # below and on the right: 4:2:0 colour needs even sides
        codec = self._stream.codec_context
        codec.width, codec.height = width + width % 2, height + height % 2
        codec.pix_fmt, codec.colorspace = "yuv420p", _BT601
        codec.time_base, codec.gop_size, codec.max_b_frames = _TIME_BASE, round(_KEY_FRAME_SECONDS * frame_rate), 0
        self._last_timestamp, self._frame_duration = -1, round(1 / (frame_rate * _TIME_BASE))

    def _encode(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = self._frame_duration  # without it, players drop the last frame
            self._container.mux(packet)

    def write(self, frame: Frame) -> None:
        rgb = cv2.copyMakeBorder(frame.rgb, *self._padding, cv2.BORDER_REPLICATE) if any(self._padding) else frame.rgb
        picture = self._av.VideoFrame.from_ndarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), "yuv420p")
        self._last_timestamp = max(round(frame.time / _TIME_BASE), self._last_timestamp + 1)
        picture.pts, picture.time_base = self._last_timestamp, _TIME_BASE
        self._encode(picture)

    def close(self) -> None:
        with self._container:
            self._encode(None)  # flushes the encoder
