"""What stands in a car park, seen from above."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from odtk.scenes.paint import smooth_noise

PAINTS = (
    (235, 236, 238),
    (186, 191, 198),
    (200, 38, 42),
    (36, 92, 190),
    (240, 190, 40),
    (40, 140, 96),
    (232, 116, 36),
    (120, 180, 222),
    (134, 44, 84),
    (206, 190, 156),
)
_GLASS, _HEADLAMP, _TAIL_LAMP = (22, 32, 46), (255, 252, 215), (215, 20, 20)
_ROWS, _COLUMNS = 48, 96
# From -1 to 1: _X from the back to the front, and _Y from side to side.
_Y, _X = np.meshgrid(*((np.arange(n) + 0.5) * 2 / n - 1 for n in (_ROWS, _COLUMNS)), indexing="ij")
_SIDE, _RADIUS = np.abs(_Y), np.hypot(_X, _Y)


def _sprite(colour: np.ndarray | Sequence[float], opacity: np.ndarray) -> np.ndarray:
    return np.dstack([np.clip(colour, 0, 255) * opacity[..., None], opacity]).astype(np.float32)


def _between(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (values > low) & (values < high)


@cache
def vehicle(van: bool, paint: int) -> np.ndarray:
    """A car or van in one of PAINTS. It touches all four edges, with a windscreen and white lamps at the front."""
    shade = 1 - 0.3 * _SIDE**4 - 0.15 * _X**8
    bowed = _X + 0.09 * _Y**2
    if van:
        shade *= np.where((_X < 0.3) & (_X > -0.9) & (np.cos(_Y * 14) > 0.6), 0.84, 1.03)
        glass = _between(bowed, 0.5, 0.73) & (_SIDE < 0.84)
    else:
        shade *= np.where(_between(_X, -0.55, 0.15) & (_SIDE < 0.66), 1.1, 0.96)
        glass = _between(bowed, 0.14, 0.48) & (_SIDE < 0.6 + 0.45 * _X)
        glass |= _between(_X - 0.06 * _Y**2, -0.76, -0.6) & (_SIDE < 0.64)
        glass |= _between(_X, -0.52, 0.16) & _between(_SIDE, 0.72, 0.86)
    colour = shade[..., None] * PAINTS[paint]
    colour[glass] = (1.3 + 0.5 * _Y[glass, None]) * _GLASS
    colour[(_X > 0.84) & (_SIDE > 0.36)] = _HEADLAMP
    colour[(_X < -0.9) & (_SIDE > 0.4)] = _TAIL_LAMP
    roundness = np.where(_X > 0, 10, 30) if van else np.where(_X > 0, 6, 10)
    return _sprite(colour, np.abs(_X) ** roundness + _SIDE ** (roundness * 0.6) < 1)


@cache
def shadow() -> np.ndarray:
    """A soft, dark oblong."""
    return _sprite((4, 6, 14), 0.55 * np.clip((1 - (_X**6 + _Y**6) ** (1 / 6)) * 4, 0, 1))


@cache
def stain() -> np.ndarray:
    """A spot of oil."""
    return _sprite((15, 14, 14), 0.4 * np.clip(1 - _RADIUS, 0, 1))


@cache
def drain() -> np.ndarray:
    """A round iron cover."""
    return _sprite(np.where(_RADIUS > 0.75, 42, 72)[..., None] * np.ones(3), _RADIUS < 1)


@cache
def road_arrow() -> np.ndarray:
    """A worn, painted arrow."""
    return _sprite((225, 225, 218), 0.75 * np.where(_X > 0.25, _SIDE < (1 - _X) / 0.75, _SIDE < 0.25))


@cache
def skip(paint: int) -> np.ndarray:
    """An open container of rubble: as large and bright as a car, and not one."""
    rubble = (95 + 22 * smooth_noise(np.random.default_rng(paint), _ROWS, _COLUMNS, 6))[..., None] * (1.1, 0.95, 0.8)
    rim = (np.abs(_X) > 0.86) | (_SIDE > 0.76)
    return _sprite(np.where(rim[..., None], np.multiply(PAINTS[paint], 0.8), rubble), np.ones_like(_X))


@cache
def tree(seed: int) -> np.ndarray:
    """A leafy crown."""
    leaves = cv2.resize(smooth_noise(np.random.default_rng(seed), _ROWS, _ROWS, 4), (_COLUMNS, _ROWS))
    light = 1 + 0.17 * leaves - 0.35 * _RADIUS**2
    return _sprite(light[..., None] * (62 + 6 * seed, 122, 50), _RADIUS + 0.07 * leaves < 0.88)
