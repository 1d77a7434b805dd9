"""The scale at which the network sees the images of a data set."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from odtk.data.dataset import Dataset
from odtk.images import ground_resolution, open_image
from odtk.images.sharpness import sharpness
from odtk.spec import InputSpec, Resolution

# In network pixels. The network sees an object well from MIN_SIDE across, and gains little past AMPLE_SIDE, or past
# a length of AMPLE_LENGTH.
MIN_SIDE, AMPLE_SIDE, AMPLE_LENGTH = 10.0, 16.0, 120.0
MAX_ENLARGEMENT = 4.0
MAX_EXPORT_SIDE = 1024  # unless an object needs more
MIXED_SIDE_RATIO = 1.5  # images that differ in size by this much show whether objects grow with them
_SHARPNESS_SAMPLES = 12


@lru_cache(1 << 18)
def _ground_resolution(path: Path, modified: int) -> float | None:
    return ground_resolution(path)


def _ground_resolutions(dataset: Dataset) -> np.ndarray | None:
    """Each image's metres per pixel, if every image is georeferenced."""
    resolutions = []
    for path in dataset.paths:
        if (metres := _ground_resolution(path, path.stat().st_mtime_ns)) is None:
            return None
        resolutions.append(metres)
    return np.array(resolutions)


def _objects_grow_with_images(dataset: Dataset, sides: np.ndarray) -> bool:
    """Whether the images are photos of one kind of view at several resolutions, rather than scenes of several sizes."""
    image_sides = sides[dataset.labels.image_index[dataset.counted]]
    smallest, largest = np.percentile(image_sides, [5, 95])
    if largest < MIXED_SIDE_RATIO * smallest:
        return False
    object_sides = np.sqrt(dataset.labels.boxes[dataset.counted, 2:4].prod(1))
    return bool(np.log(object_sides / image_sides).var() < np.log(object_sides).var())


def measure_resolution(dataset: Dataset) -> Resolution:
    sides, metres = np.sqrt(dataset.sizes.prod(1, dtype=float)), _ground_resolutions(dataset)
    sharpnesses = []
    for index in np.unique(np.linspace(0, len(dataset) - 1, _SHARPNESS_SAMPLES).astype(int)):
        with open_image(dataset.paths[index]) as image:
            sharpnesses.append(sharpness(image))
    smallest, median, largest = np.percentile(sides, [5, 50, 95]).tolist()
    return Resolution(
        side=median,
        side_range=(smallest, largest),
        sharpness=min(sharpnesses),
        resized=metres is None and _objects_grow_with_images(dataset, sides),
        metres_per_pixel=None if metres is None else float(np.median(metres)),
    )


def choose_scale(dataset: Dataset, resolution: Resolution | None = None) -> float:
    """Enlarge tiny objects; shrink large ones as far as the small ones among them allow."""
    relative_scales = image_scales(dataset, InputSpec((0, 0), resolution=resolution))
    sides = (dataset.labels.boxes[:, 2:4] * relative_scales[dataset.labels.image_index, None])[dataset.counted]
    small = np.percentile(np.minimum(np.sqrt(sides.prod(1)), 2 * sides.min(1)), 10)
    long = np.percentile(sides.max(1), 95)
    if small < MIN_SIDE:
        scale = min(1.2 * MIN_SIDE / small, MAX_ENLARGEMENT)
    else:
        scale = min(1, max(AMPLE_LENGTH / long, AMPLE_SIDE / small))
    return 1.0 if 0.8 < scale < 1.25 else float(f"{scale:.2g}")


def image_scales(dataset: Dataset, spec: InputSpec) -> np.ndarray:
    """Network pixels for one pixel of each image."""
    sizes = [(image.width, image.height) for image in dataset.labels.images]
    if spec.resolution and spec.resolution.metres_per_pixel:
        metres = [_ground_resolution(path, path.stat().st_mtime_ns) for path in dataset.paths]
        return np.array(
            [spec.scale_for(width, height, each) for (width, height), each in zip(sizes, metres, strict=True)]
        )
    scale_of = {size: spec.scale_for(*size) for size in set(sizes)}
    return np.array([scale_of[size] for size in sizes])


def long_sides(dataset: Dataset, spec: InputSpec) -> np.ndarray:
    """The length of each object to be learnt, in network pixels."""
    labels = dataset.labels
    return (labels.boxes[:, 2:4].max(1) * image_scales(dataset, spec)[labels.image_index])[dataset.counted]


def with_sizes(spec: InputSpec, dataset: Dataset) -> InputSpec:
    """Record how large the scaled images and objects are."""
    scaled = (dataset.sizes * image_scales(dataset, spec)[:, None]).round().max(0)
    longest = float(long_sides(dataset, spec).max())
    limit = max(MAX_EXPORT_SIDE, spec.max_size or 0, 2 * longest)
    width, height = (spec.padded(min(side, limit)) for side in scaled)
    return replace(spec, height_width=(height, width), object_size=longest)
