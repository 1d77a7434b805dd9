"""Histograms of the boxes' size, aspect ratio and angle."""

import io
from typing import TYPE_CHECKING

import numpy as np

from odtk.geometry import wrap_angle
from odtk.labels import LabelSet

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 36
_MAX_TICKS = 9


def _log_histogram(axes: "Axes", values: np.ndarray, title: str) -> None:
    powers = np.log2(values)
    low, high = (int(np.floor(powers.min())), int(np.floor(powers.max())) + 1) if len(values) else (0, 1)
    ticks = range(low, high + 1, 1 + (high - low) // _MAX_TICKS)
    axes.stairs(*np.histogram(powers, _BINS, (low, high)), fill=True)
    axes.set_xticks(ticks, [f"{2.0**each:g}" for each in ticks])
    axes.set_xlabel(title)


def _angle_histogram(axes: "Axes", boxes: np.ndarray, heading: bool) -> None:
    period = 360 if heading else 180
    theta = boxes[:, 4] if heading else boxes[:, 4] + np.pi / 2 * (boxes[:, 3] > boxes[:, 2])
    degrees = np.degrees(wrap_angle(theta, np.radians(period)))
    axes.stairs(*np.histogram(degrees, _BINS, (-period / 2, period / 2)), fill=True)
    axes.set_xticks(np.linspace(-period / 2, period / 2, 5))
    axes.set_xlabel(f"{'heading' if heading else 'angle of the long side'}, degrees clockwise")


def plots_png(labels: LabelSet) -> bytes:
    """The three histograms side by side."""
    from matplotlib.figure import Figure

    boxes = labels.boxes[labels.boxes[:, 2:4].min(1) > 0]
    long, short = boxes[:, 2:4].max(1), boxes[:, 2:4].min(1)
    figure = Figure((12, 3.4), dpi=100)
    size, aspect, angle = figure.subplots(1, 3, gridspec_kw={"left": 0.06, "right": 0.98, "bottom": 0.16, "top": 0.95})
    _log_histogram(size, long, "long side, pixels")
    _log_histogram(aspect, long / short, "long side / short side")
    _angle_histogram(angle, boxes, labels.heading)
    size.set_ylabel("objects")
    png = io.BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 1})
    return png.getvalue()
