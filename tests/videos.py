"""A small video with known contents, and a detector for it that needs no training."""

import av
import cv2
import numpy as np

from odtk.detections import Detections
from odtk.geometry import from_opencv
from odtk.scenes.paint import flat, stamp, to_pixels

FRAMES, RATE = 50, 10


def true_boxes(frame):
    """One drives right and the other left, both across x = 100."""
    return [(25 + 3 * frame, 30, 36, 14, 0.2), (175 - 3 * frame, 80, 36, 14, -0.3)]


def write_video(path, size=(200, 110), codec="libx264", pixels="yuv420p", options=None, rotation=0):
    with av.open(f"file:{path}", "w", options=options or {}) as container:
        stream = container.add_stream(codec, RATE, width=size[0], height=size[1], pix_fmt=pixels, gop_size=5)
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in range(FRAMES):
            canvas = np.random.default_rng(frame).uniform(10, 60, (size[1], size[0], 3)).astype(np.float32)
            for box in true_boxes(frame):
                stamp(canvas, flat((255, 200, 40)), box)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(to_pixels(canvas), "rgb24")))
        container.mux(stream.encode())
    return path


def find_bright(rgb, name="car"):
    outlines, _ = cv2.findContours((rgb[..., 0] > 150).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    boxes = from_opencv([cv2.minAreaRect(each) for each in outlines if len(each) > 20]) + np.array([0.5, 0.5, 0, 0, 0])
    return Detections(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int), (name,))
