"""Generated scenes that each test one thing. All are called like `odtk.scenes.car_park`.

`angle` fixes every object's theta, for a sweep: `write_dataset(folder, partial(bars, angle=0.3), 20, seed)`.
"""

import math
from functools import cache

import cv2
import numpy as np

from odtk.geometry import box_iou
from odtk.scenes import with_classes
from odtk.scenes.paint import flat, paste, smooth_noise, to_pixels

Y, X = (np.mgrid[:128, :128] + 0.5) / 64 - 1
RADIUS, EVERYWHERE = np.hypot(X, Y), np.ones((128, 128), bool)
ARROW = np.where(X > 0.2, abs(Y) < (1 - X) / 0.8, abs(Y) < 0.4)
# name: (outline, where the second colour goes, range of aspect ratios)
KINDS = {
    "disc": (RADIUS < 1, RADIUS < 0.3, (1, 1)),
    "ring": ((RADIUS < 1) & (RADIUS > 0.55), RADIUS > 0.85, (1, 1)),
    "tile": (EVERYWHERE, np.maximum(abs(X), abs(Y)) > 0.75, (1, 1)),
    "chequer": (EVERYWHERE, np.sin(X * 2 * np.pi) * np.sin(Y * 2 * np.pi) > 0, (1, 1)),
    "court": (EVERYWHERE, (abs(X) < 0.06) | (abs(X) > 0.9) | (abs(Y) > 0.85), (1.6, 2.2)),
    "runway": (EVERYWHERE, (abs(Y) < 0.2) & (np.cos(X * 16) > 0), (5, 9)),
    "hull": (abs(Y) < 1 - X.clip(0) ** 3, (abs(X + 0.4) < 0.25) & (abs(Y) < 0.6), (3, 5)),
    "oval": (RADIUS < 1, (RADIUS > 0.5) & (RADIUS < 0.75), (1.5, 2.5)),
    "plane": (
        (abs(Y) < 0.16) | (abs(X + 0.3 * abs(Y) - 0.2) < 0.18) | ((X < -0.78) & (abs(Y) < 0.45)),
        X > 0.7,
        (1, 1.2),
    ),
    "crate": (EVERYWHERE, np.cos(X * 12) > 0.2, (1.2, 3)),
}


def sprite(outline, marks, colour, second):
    colours = np.array([[0, 0, 0, 0], [*colour, 1], [*second, 1]], np.float32)
    return colours[outline * (1 + marks)]


def ground(rng, size, level):
    return cv2.merge(
        [level + cast + 5 * smooth_noise(rng, size, size, 24) for cast in rng.uniform(-15, 15, 3).tolist()]
    )


def place(rng, size, sides, angle):
    """Boxes with these sides, inside the picture and apart. Returns those that fit, and their indices."""
    boxes, kept = np.empty((0, 5)), []
    for index, (w, h) in enumerate(sides):
        for _ in range(8):
            theta = rng.uniform(-math.pi, math.pi) if angle is None else angle
            extent = np.abs([[math.cos(theta), math.sin(theta)], [math.sin(theta), math.cos(theta)]]) @ (w / 2, h / 2)
            if extent.max() >= size / 2:
                continue
            box = np.array([[*rng.uniform(extent, size - extent), w, h, theta]])
            if not box_iou(np.add(box, (0, 0, 6, 6, 0)), boxes).any():
                boxes, kept = np.vstack([boxes, box]), [*kept, index]
                break
    return boxes, np.array(kept, np.int64)


def bright_on_dark(rng, size, outline, sides, angle):
    canvas = ground(rng, size, rng.uniform(40, 90))
    boxes, _ = place(rng, size, sides, angle)
    for box in boxes:
        colour = rng.uniform(140, 255, 3)
        paste(canvas, sprite(outline, EVERYWHERE, colour, colour), box)
    return to_pixels(canvas), boxes, np.zeros(len(boxes), np.int64)


@with_classes("arrow")
def arrows(rng, size=256, angle=None):
    """Arrows that point along theta."""
    return bright_on_dark(rng, size, ARROW, rng.uniform(28, 60, (10, 1)) * (1, 0.5), angle)


@with_classes("square")
def squares(rng, size=256, angle=None):
    return bright_on_dark(rng, size, EVERYWHERE, rng.uniform(20, 56, (9, 1)) * (1, 1), angle)


@with_classes("bar")
def bars(rng, size=320, angle=None):
    """Bars 6 to 11 pixels wide and 5 to 20 times as long."""
    widths = rng.uniform(6, 11, 8)
    return bright_on_dark(rng, size, EVERYWHERE, np.c_[widths * rng.uniform(5, 20, 8), widths], angle)


@cache
def litter(seed):
    """An irregular blob that belongs to no class."""
    rng = np.random.default_rng(seed)
    outline = RADIUS + 0.25 * smooth_noise(rng, 128, 128, 24) < 0.6
    return sprite(outline, smooth_noise(rng, 128, 128, 16) > 0.5, *rng.uniform(0, 255, (2, 3)))


@with_classes(*KINDS)
def assorted(rng, size=640, angle=None):
    """Ten classes in any colours, 20 to 400 pixels long, on a textured and cluttered ground."""
    canvas = ground(rng, size, rng.uniform(70, 170))
    canvas += cv2.merge([18 * smooth_noise(rng, size, size, 120) for _ in range(3)])
    for _ in range(size // 100):
        line = (*rng.uniform(0, size, 2), rng.uniform(60, 300), rng.uniform(1, 3), rng.uniform(0, math.pi))
        paste(canvas, flat(rng.uniform(0, 255, 3), 0.6), line)
    for _ in range(size // 25):
        paste(canvas, litter(rng.integers(64)), (*rng.uniform(0, size, 2), *rng.uniform(12, 90, 2), rng.uniform(0, 7)))
    kinds = list(KINDS.values())
    labels = rng.integers(len(kinds), size=12)
    lengths = np.sort(20 * 20 ** rng.random(len(labels)) ** 1.3)[::-1]
    widths = np.maximum(lengths / [rng.uniform(*kinds[label][2]) for label in labels], 6)
    boxes, kept = place(rng, size, np.c_[lengths, widths], angle)
    for box, label in zip(boxes, labels[kept], strict=True):
        behind = canvas[int(box[1]), int(box[0])]
        colour = (behind + rng.uniform(60, 196, 3)) % 256
        paste(canvas, sprite(*kinds[label][:2], colour, (colour + rng.uniform(70, 186, 3)) % 256), box)
        if label < 2 and angle is None:  # a round object shows no angle, so its label has none
            box[4] = 0
    canvas += cv2.cvtColor(rng.uniform(2, 8) * smooth_noise(rng, size, size, 2), cv2.COLOR_GRAY2RGB)
    return to_pixels(canvas), boxes, labels[kept]
