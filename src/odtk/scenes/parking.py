"""A car park from above: rows of bays at any angle, aisles with loose cars, and things that are not cars."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from odtk.scenes import sprites
from odtk.scenes.dataset import Scene, with_classes
from odtk.scenes.paint import flat, paste, smooth_noise, to_pixels

Box = tuple[float, float, float, float, float]

_BAY_LENGTH, _BAY_WIDTH, _AISLE, _VERGE = 52, 23, 58, 26
_MARGIN = 8  # a vehicle's centre is at least this far inside the picture, so most of each one shows


@dataclass
class _Site:
    """Lays things out at (u, v) from the picture's centre: u along the rows, and v across them."""

    rng: np.random.Generator
    canvas: np.ndarray
    angle: float
    vehicles: list[tuple[Box, bool]] = field(default_factory=list)
    standing: list[tuple[np.ndarray, Box]] = field(default_factory=list)  # painted last, over their shadows

    @property
    def reach(self) -> float:
        return len(self.canvas) * 0.71 + _BAY_WIDTH

    def box(self, u: float, v: float, w: float, h: float, rotation: float = 0.0) -> Box:
        cos, sin, middle = math.cos(self.angle), math.sin(self.angle), len(self.canvas) / 2
        theta = math.remainder(self.angle + rotation, math.tau)
        return middle + u * cos - v * sin, middle + u * sin + v * cos, w, h, theta

    def steps(self, pitch: float) -> list[float]:
        return np.arange(-self.reach - self.rng.uniform(0, pitch), self.reach, pitch).tolist()

    def park(self, u: float, v: float, rotation: float) -> None:
        van, size = self.rng.random() < 0.2, self.rng.random()
        length, width = (44 + 6 * size, 19.5 + size) if van else (31 + 12 * size, 16 + 3 * size)
        box = self.box(u, v, length, width, rotation)
        if min(box[:2]) > _MARGIN and max(box[:2]) < len(self.canvas) - _MARGIN:
            paint = 0 if van and self.rng.random() < 0.4 else int(self.rng.integers(len(sprites.PAINTS)))
            self.vehicles.append((box, van))
            self.standing.append((sprites.vehicle(van, paint), box))

    def row(self, start: float, slant: float) -> float:
        """A row of bays from v = start. Like `aisle` and `verge`, returns where the next strip starts."""
        rng, rotation, pitch = self.rng, math.pi / 2 + slant, _BAY_WIDTH / math.cos(slant)
        depth = _BAY_LENGTH * math.cos(slant) + _BAY_WIDTH * abs(math.sin(slant))
        v, fullness, line = start + depth / 2, rng.uniform(0.5, 0.95), flat((232, 230, 220), rng.uniform(0.5, 0.85))
        for u in self.steps(pitch):
            paste(self.canvas, line, self.box(u + pitch / 2, v, _BAY_LENGTH, 1.3, rotation))
            chance = rng.random()
            if chance < fullness:
                self.park(u, v + rng.uniform(-1, 1), rotation + math.pi * rng.integers(2) + rng.uniform(-0.035, 0.035))
            elif chance > 0.975:
                skip = sprites.skip(int(rng.integers(len(sprites.PAINTS))))
                self.standing.append((skip, self.box(u, v, rng.uniform(26, 40), 18, rotation)))
            elif rng.random() < 0.5:
                paste(self.canvas, sprites.stain(), self.box(u, v + rng.uniform(-9, 9), 17, 12, rotation))
        return start + depth

    def aisle(self, start: float) -> float:
        rng, v = self.rng, start + _AISLE / 2
        for u in self.steps(66):
            chance = rng.random()
            if chance < 0.4:
                self.park(u + rng.uniform(-5, 5), v, rng.uniform(0, math.tau))
            elif chance < 0.6:
                paste(self.canvas, sprites.road_arrow(), self.box(u, v, 30, 13, math.pi * rng.integers(2)))
            elif chance < 0.75:
                paste(self.canvas, sprites.drain(), self.box(u, v + rng.uniform(-18, 18), 9, 9))
        return start + _AISLE

    def verge(self, start: float) -> float:
        rng, v = self.rng, start + _VERGE / 2
        grass = np.ones((_VERGE - 5, int(2 * self.reach), 4), np.float32)
        grass[..., :3] = (1 + 0.07 * smooth_noise(rng, len(grass), grass.shape[1], 3))[..., None] * (104, 138, 70)
        kerbed = cv2.copyMakeBorder(grass, 2, 2, 0, 0, cv2.BORDER_CONSTANT, value=(176, 174, 166, 1))
        paste(self.canvas, kerbed, self.box(0, v, 2 * self.reach, _VERGE - 1))
        for u in self.steps(44):
            if rng.random() < 0.65:
                crown = rng.uniform(22, 32)
                box = self.box(u + rng.uniform(-8, 8), v, crown, crown, rng.uniform(0, math.tau))
                self.standing.append((sprites.tree(int(rng.integers(6))), box))
        return start + _VERGE


@with_classes("car", "van")
def car_park(rng: np.random.Generator, size: int = 320) -> Scene:
    """A square picture with its boxes and labels. Each box's theta is the way the vehicle faces."""
    tarmac = rng.uniform(72, 112) + 4 * smooth_noise(rng, size, size, 60) + 2.2 * smooth_noise(rng, size, size, 2)
    site = _Site(rng, cv2.merge([tarmac, tarmac + 1, tarmac + rng.uniform(1, 8)]), rng.uniform(0, math.tau))
    v = -site.reach - rng.uniform(0, 2 * _BAY_LENGTH + _AISLE)
    while v < site.reach:
        slant = float(rng.choice([0, 0, -0.5, 0.5]))
        v = site.row(v, slant)
        if rng.random() < 0.45:
            v = site.verge(v)
        v = site.aisle(site.row(v, slant))
    sun_x, sun_y = rng.uniform(-2.5, 2.5, 2)
    for _, (x, y, w, h, theta) in site.standing:
        paste(site.canvas, sprites.shadow(), (x + sun_x, y + sun_y, w + 4, h + 3, theta))
    for sprite, box in site.standing:
        paste(site.canvas, sprite, box)
    boxes = np.array([box for box, _ in site.vehicles], np.float64).reshape(-1, 5)
    return to_pixels(site.canvas), boxes, np.array([van for _, van in site.vehicles], np.int64)
