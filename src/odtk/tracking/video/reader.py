"""Decoding a video file or stream."""

import os
import re
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, require
from odtk.spec import Size

TIMEOUT = 20  # seconds that a network stream may stay silent
_FALLBACK_FRAME_RATE = Fraction(25)  # FFmpeg's own, for a stream that states none
_DURATION_TOLERANCE = 0.5  # seconds by which a whole file may end short of the duration in its header
# FFmpeg receives RTSP over UDP by default, which drops packets, and so smears frames, whenever reading waits for the
# detector. With this flag it asks for TCP, and takes UDP only from a camera that has nothing else.
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp"}


class Frame(NamedTuple):
    """One picture of a video."""

    time: float  # seconds since the first frame
    rgb: np.ndarray


def _is_url(source: PathLike) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.-]+://", os.fspath(source)))


def is_stream(source: PathLike) -> bool:
    """Whether the source is a URL, a pipe or a device, whose frames may never come again."""
    return os.fspath(source) == "-" or _is_url(source) or not Path(source).is_file()


def _without_secrets(url: str) -> str:
    """The address without its password, path or query."""
    parts = re.fullmatch(r"(.*?://)(?:[^/?#]*@)?([^/?#@]*)([/?#][^@]*)?", url)
    return parts[1] + parts[2] if parts else "the stream"


class VideoReader:
    """The frames of a file, a URL or standard input ("-"), with any rotation tag applied, and all of one size.

    Once the video is open, damage does not raise: reading goes on as far as it can, and `fault` says what happened.
    """

    def __init__(self, source: PathLike) -> None:
        self._av = require("av", "video")
        self.name = os.fspath(source)
        self.fault: str | None = None
        try:
            if self.name == "-":
                self.name = "standard input"
                self._container = self._av.open("pipe:0")
            elif _is_url(source):
                url, self.name = self.name, _without_secrets(self.name)
                options = _RTSP_OPTIONS if url.lower().startswith("rtsp") else {}
                self._container = self._av.open(url, container_options=options, timeout=TIMEOUT)
            else:
                self._container = self._av.open(f"file:{self.name}")  # or "12:30.mp4" would name a protocol
        except self._av.FFmpegError as error:
            raise OdtkError(f"{self.name}: cannot be read as a video: {self._fault_of(error)}") from None
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise OdtkError(f"{self.name}: holds no video that can be decoded")
        self.frame_rate: Fraction = self._stream.guessed_rate or self._stream.average_rate or _FALLBACK_FRAME_RATE
        self.duration: float | None = self._container.duration and self._container.duration / self._av.time_base
        if self._container.format.name == "avi":  # FFmpeg shortens a cut-off AVI's duration to fit the file
            self.duration = float(self._stream.frames * self._stream.time_base) or None

    def _fault_of(self, error: Any) -> str:
        """What an error of FFmpeg's says is wrong with the video. One that is not about the video is raised again."""
        if isinstance(error, MemoryError | self._av.OptionNotFoundError | self._av.BugError):
            raise error
        return f"nothing arrived for {TIMEOUT} s" if isinstance(error, self._av.ExitError) else error.strerror

    def _decode(self) -> Iterator[Any]:
        packet_count, end_time, started = 0, 0.0, False
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index != self._stream.index:
                    continue
                packet_count += packet.size > 0
                try:
                    frames = packet.decode()
                except self._av.InvalidDataError:
                    if started:  # a stream that is joined between key frames always begins like this
                        self.fault = "has damaged frames, which were skipped"
                    continue
                started = started or bool(frames)
                yield from frames
        except self._av.FFmpegError as error:
            self.fault = f"broke off: {self._fault_of(error)}"
            return
        # A cut-off file often ends with no error, so it shows only by falling short of what its header promises.
        has_every_frame = 0 < self._stream.frames <= packet_count
        if self.duration and 0 < end_time < self.duration - _DURATION_TOLERANCE and not has_every_frame:
            self.fault = f"is cut off at {end_time:.1f} s of {self.duration:.1f} s"

    def __iter__(self) -> Iterator[Frame]:
        reformatter = self._av.video.reformatter.VideoReformatter()
        size: Size | None = None
        last_time: float | None = None
        clock_offset = 0.0
        with self._container:
            for frame in self._decode():
                size = size or Size(frame.width, frame.height)
                rgb = reformatter.reformat(frame, size.width, size.height, "rgb24").to_ndarray()
                time = 0.0 if last_time is None else last_time + 1 / self.frame_rate
                if frame.time is not None:
                    # A stream's clock may start anywhere, and may jump back.
                    if last_time is None or frame.time + clock_offset <= last_time:
                        clock_offset = time - frame.time
                    time = frame.time + clock_offset
                last_time = time
                yield Frame(time, np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90))))
