"""The scale at which the network sees the images of a data set."""

import numpy as np
from msgspec.structs import replace

from odtk.data.dataset import Dataset
from odtk.spec import InputSpec

# In network pixels. The network sees an object well from SMALL across, and gains little past AMPLE or LONG.
SMALL, AMPLE, LONG = 10.0, 16.0, 120.0
LARGEST_INPUT = 1024


def choose_scale(dataset: Dataset) -> float:
    """Enlarge tiny objects; shrink large ones as far as the small ones among them allow."""
    sides = dataset.labels.boxes[dataset.counted, 2:4]
    small = np.percentile(np.minimum(np.sqrt(sides.prod(1)), 2 * sides.min(1)), 10)
    long = np.percentile(sides.max(1), 95)
    scale = min(SMALL * 1.2 / small, 4) if small < SMALL else min(1, max(LONG / long, AMPLE / small))
    return 1.0 if 0.8 < scale < 1.25 else float(f"{scale:.2g}")


def image_scales(dataset: Dataset, spec: InputSpec) -> np.ndarray:
    return np.array([spec.scale_for(image.width, image.height) for image in dataset.labels.images])


def long_sides(dataset: Dataset, spec: InputSpec) -> np.ndarray:
    labels = dataset.labels
    return (labels.boxes[:, 2:4].max(1) * image_scales(dataset, spec)[labels.image_index])[dataset.counted]


def with_sizes(spec: InputSpec, dataset: Dataset) -> InputSpec:
    """Record how large the scaled images and objects are."""
    scaled = (dataset.sizes * image_scales(dataset, spec)[:, None]).round().max(0)
    longest = float(long_sides(dataset, spec).max())
    width, height = (spec.padded(min(side, max(LARGEST_INPUT, spec.max_size or 0, 2 * longest))) for side in scaled)
    return replace(spec, height_width=(height, width), object_size=longest)
