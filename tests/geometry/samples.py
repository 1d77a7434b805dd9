"""Seeded boxes, and answers worked out without odtk's kernels."""

import numpy as np


def scattered(rng, count, span, sides=(10, 80)):
    return np.c_[rng.uniform(0, span, (count, 2)), rng.uniform(*sides, (count, 2)), rng.uniform(-4, 4, count)]


def clustered(rng, count, size=8):
    """What a detector proposes: about `size` boxes around each object."""
    objects = scattered(rng, count // size + 1, 60 * (count / size) ** 0.5)
    return np.abs(rng.choice(objects, count) + rng.normal(0, [4, 4, 2, 2, 0.1], (count, 5)))


def outlines(boxes):
    """Shapely polygons, by way of complex numbers."""
    import shapely

    x, y, w, h, theta = np.asarray(boxes, np.float64).T[..., None]
    corners = x + 1j * y + np.exp(1j * theta) * (w * [-1, 1, 1, -1] + 1j * h * [-1, -1, 1, 1]) / 2
    return shapely.polygons(np.stack([corners.real, corners.imag], -1))


def shapely_iou(a, b, over="union"):
    """Of polygons that broadcast. Snapping to a fine grid keeps Shapely right where edges all but coincide."""
    import shapely

    shared = shapely.area(shapely.intersection(a, b, grid_size=2**-30))
    return shared / (shapely.area(a) + (shapely.area(b) - shared) * (over == "union"))


def naive_nms(iou, scores, threshold, labels=None):
    drops = iou > threshold if labels is None else (iou > threshold) & (labels[:, None] == labels)
    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if not drops[kept, i].any():
            kept.append(i)
    return kept
