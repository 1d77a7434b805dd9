"""Generated traffic with known identities, and a flawed detector's view of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from odtk.detections import Detections
from odtk.geometry import wrap_angle

CELL = 300  # each roundabout has a square of this side
_RINGS = ((60, 4), (82, 6), (104, 6))  # radius and cars: lanes 22 px apart, for cars up to 19 px wide


class TrafficFrame(NamedTuple):
    ids: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def roundabouts(rng: np.random.Generator, count: int, frames: int, pace: float = 1.0) -> list[TrafficFrame]:
    """A row of roundabouts above a two-way road, with about 20 cars for each.

    Neighbouring lanes run opposite ways, 3 to 6 px apart. Cars speed up and slow down, 5 px a frame times `pace` on
    average. On the road they enter at one side of the picture and leave at the other.
    """
    time = np.arange(frames)[:, None]

    def travelled(cars: int) -> np.ndarray:
        surge = 2.5 * np.sin(time / 14 + rng.uniform(0, 7, cars))
        return pace * (rng.uniform(4, 6) * time + 30 * np.sin(time / 20 + rng.uniform(0, 7))) + surge

    poses = []
    for cell in range(count):
        for lane, (radius, cars) in enumerate(_RINGS):
            way = (-1) ** lane
            phase = way * travelled(cars) / radius + np.arange(cars) * 2 * np.pi / cars + rng.uniform(0, 7)
            x, y = (cell + 0.5) * CELL + radius * np.cos(phase), 125 + radius * np.sin(phase)
            poses.append(np.stack([x, y, phase + way * np.pi / 2], -1))
    width = count * CELL
    for y, way in ((256, 1), (278, -1)):
        starts = width - np.cumsum(rng.uniform(70, 230, int((width + 7 * pace * frames) / 140)))
        x = starts + travelled(len(starts))
        poses.append(np.stack([x if way > 0 else width - x, 0 * x + y, 0 * x + (way < 0) * np.pi], -1))
    pose = np.concatenate(poses, 1)
    sides, labels = (31, 16) + rng.random((pose.shape[1], 1)) * (12, 3), rng.integers(2, size=pose.shape[1])
    result = []
    for x, y, theta in pose.swapaxes(1, 2):
        ids = np.flatnonzero((x > 0) & (x < width))
        result.append(TrafficFrame(ids, np.column_stack([x, y, sides, wrap_angle(theta)])[ids], labels[ids]))
    return result


def detect(
    rng: np.random.Generator, traffic: list[TrafficFrame], dropped: float = 0.1, heading: bool = False
) -> Iterator[Detections]:
    """Noisy boxes with some dropped, 3% in the wrong class, and 1% more that are false.

    With a heading, 3% face backwards. Without one, each box is written in any of its four equivalent forms.
    """
    for _, boxes, labels in traffic:
        false_positives = rng.permuted(boxes, axis=0)[rng.random(len(boxes)) < 0.01]
        kept = rng.permutation(np.flatnonzero(rng.random(len(boxes)) >= dropped))
        boxes, labels = (
            np.vstack([boxes[kept], false_positives]),
            np.append(labels[kept], np.zeros(len(false_positives), int)),
        )
        boxes += rng.normal(size=boxes.shape) * (1, 1, 1, 0.7, 0.04)
        quarters = 2 * (rng.random(len(boxes)) < 0.03) if heading else rng.integers(4, size=len(boxes))
        boxes[quarters % 2 == 1, 2:4] = boxes[quarters % 2 == 1, 3:1:-1]
        boxes[:, 4] = wrap_angle(boxes[:, 4] + quarters * np.pi / 2)
        labels ^= rng.random(len(boxes)) < 0.03
        yield Detections(boxes, rng.uniform(0.4, 0.95, len(boxes)), labels, ("car", "van"), heading)


def crossings(traffic: list[TrafficFrame], x: float) -> dict[str, int]:
    """How often a centre truly passes the vertical line at x."""
    sides: dict[int, bool] = {}
    counts = {"right": 0, "left": 0}
    for ids, boxes, _ in traffic:
        for car, side in zip(ids.tolist(), (boxes[:, 0] > x).tolist(), strict=True):
            counts["right" if side else "left"] += sides.get(car, side) != side
            sides[car] = side
    return counts
