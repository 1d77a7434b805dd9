"""A small video with known contents, and a detector for it that needs no training."""

import csv
from functools import cache
from itertools import count

import av
import cv2
import numpy as np

from odtk.detections import Detections
from odtk.geometry import from_opencv
from odtk.scenes.paint import flat, paste, to_pixels

FRAMES, RATE = 50, 10


def true_boxes(frame):
    """One drives right and the other left, both across x = 100."""
    return [(25 + 3 * frame, 30, 36, 14, 0.2), (175 - 3 * frame, 80, 36, 14, -0.3)]


@cache
def _picture(frame, size):
    canvas = np.random.default_rng(frame).uniform(10, 60, (size[1], size[0], 3)).astype(np.float32)
    for box in true_boxes(frame):
        paste(canvas, flat((255, 200, 40)), box)
    return to_pixels(canvas)


def write_video(path, size=(200, 110), pixels="yuv420p", options=None, rotation=0, title=None):
    with av.open(f"file:{path}", "w", options=options or {}) as container:
        if title:
            container.metadata["title"] = title
        settings = {"width": size[0], "height": size[1], "pix_fmt": pixels, "gop_size": 5}
        stream = container.add_stream("libx264", RATE, {"preset": "superfast"}, **settings)
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in range(FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(_picture(frame, size), "rgb24")))
        container.mux(stream.encode())
    return path


def find_bright(rgb, name="car"):
    outlines, _ = cv2.findContours((rgb[..., 0] > 150).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    boxes = from_opencv([cv2.minAreaRect(each) for each in outlines if len(each) > 20]) + np.array([0.5, 0.5, 0, 0, 0])
    return Detections(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int), (name,))


def interrupted_at(frame, interrupt):
    """A detector that calls `interrupt` when it is given this frame, counted from 1."""
    calls = count(1)

    def detector(rgb):
        if next(calls) == frame:
            interrupt()
        return find_bright(rgb)

    return detector


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def frames_of(path):
    """Decoded by OpenCV, not by our own reader."""
    capture, frames = cv2.VideoCapture(str(path)), []
    while (bgr := capture.read()[1]) is not None:
        frames.append(bgr[..., ::-1])
    return frames
