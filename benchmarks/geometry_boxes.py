"""Seeded float32 boxes for the geometry benchmarks."""

import numpy as np


def scattered(count: int, span: float, seed: int) -> np.ndarray:
    """Sides of 20 to 100 px at any angle. Over a span of 120 px, 60% of pairs overlap; over 1,250 px, 1%."""
    rng = np.random.default_rng(seed)
    columns = rng.uniform(0, span, (count, 2)), rng.uniform(20, 100, (count, 2)), rng.uniform(-np.pi, np.pi, count)
    return np.column_stack(columns).astype(np.float32)


def clustered(count: int) -> tuple[np.ndarray, np.ndarray]:
    """A detector's proposals and their scores: about 20 around each object, and 250 objects a megapixel."""
    rng = np.random.default_rng(0)
    objects = scattered(count // 20, 1000 * (count / 5000) ** 0.5, 1)
    boxes = rng.choice(objects, count) + rng.normal(0, [4, 4, 2, 2, 0.08], (count, 5))
    scores = np.random.default_rng(0).random(count)  # powerboxes 0.3.1 crashes on 100,000 with some other seeds
    return boxes.astype(np.float32), scores.astype(np.float32)


def anchors(count: int) -> np.ndarray:
    """RetinaNet's first level: 27 anchors in each 8 px cell, row by row. 500,000 of them span 1,090 px."""
    cell, kind = np.divmod(np.arange(count), 27)
    row, column = np.divmod(cell, round((count / 27) ** 0.5))
    side, stretch, theta = 32 * 2 ** (kind % 3 / 3), 2 ** ((kind // 3 % 3 - 1) / 2), (kind // 9 - 1) * np.pi / 6
    return np.column_stack([8 * column + 4, 8 * row + 4, side * stretch, side / stretch, theta]).astype(np.float32)


def in_degrees(boxes: np.ndarray) -> np.ndarray:
    """powerboxes' form."""
    return np.column_stack([boxes[:, :4], np.degrees(boxes[:, 4], dtype=np.float64)])
