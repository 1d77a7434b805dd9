"""Settings that follow from the data: crop size, normalisation, and whether samples may be rotated."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from odtk.data.dataset import Dataset
from odtk.data.scale import long_sides
from odtk.errors import OdtkError
from odtk.images import Window, open_image
from odtk.spec import InputSpec

MIN_CROP, MAX_CROP = 160, 768
CROP_CONTEXT = 1.4  # a crop's side over the long side of most objects
AXIS_ALIGNED_SINE = 0.05  # of twice the angle: 3% of all angles are this near an axis

OBLONG_LOG_RATIO = 0.3  # of the sides
MIN_OBLONG_OBJECTS = 500  # to judge by
AXIS_ALIGNED_RATIO = 0.25  # of the oblong objects. With more than this along the axes, the scenes have an up

_SAMPLED_IMAGES = 16
_SAMPLED_SIDE = 256  # pixels of each, evenly spread
_SAMPLED_WINDOW_SIDE = 1024  # of an image that is read by windows


def choose_crop(dataset: Dataset, spec: InputSpec) -> int:
    """The side of a training crop: the smallest that holds most objects with some context, and nearly all whole."""
    most, nearly_all = np.percentile(long_sides(dataset, spec), [95, 99])
    return spec.padded(np.clip(max(CROP_CONTEXT * most, 0.9 * nearly_all), MIN_CROP, MAX_CROP))


def _sampled_windows(dataset: Dataset, index: int) -> list[Window | None]:
    """The whole image, or for a very large one windows around some of its objects and at its centre."""
    if not dataset.is_windowed(index):
        return [None]
    rows = dataset.labels.rows_of(index)
    size = dataset.sizes[index]
    centres = np.vstack([size / 2, dataset.labels.boxes[rows[:: len(rows) // _SAMPLED_IMAGES + 1], :2]])
    corners = (centres.clip(0, size) - _SAMPLED_WINDOW_SIDE / 2).astype(int).tolist()
    return [Window(left, top, _SAMPLED_WINDOW_SIDE, _SAMPLED_WINDOW_SIDE) for left, top in corners]


def _sampled_pixels(dataset: Dataset, index: int) -> np.ndarray:
    """(N, bands): some of an image's pixels, without its nodata."""
    dataset.check_size(index)
    samples = []
    with open_image(dataset.paths[index]) as reader:
        for window in _sampled_windows(dataset, index):
            pixels, nodata = reader.read_with_mask(window)
            spread = (slice(None, None, max(pixels.shape[:2]) // _SAMPLED_SIDE + 1),) * 2
            samples.append(
                pixels[spread].reshape(-1, pixels.shape[2]) if nodata is None else pixels[spread][~nodata[spread]]
            )
    return np.concatenate(samples)


def with_pixel_range(spec: InputSpec, dataset: Dataset) -> InputSpec:
    """Ordinary photographs keep ImageNet's normalisation. Any other depth or bands get their own."""
    samples = []
    for index in np.unique(np.linspace(0, len(dataset) - 1, _SAMPLED_IMAGES).astype(int)):
        pixels = _sampled_pixels(dataset, index)
        if pixels.dtype == np.uint8 and pixels.shape[1] in (1, 3):
            return spec
        samples.append(pixels)
    (dtype, bands), _ = Counter((each.dtype.name, each.shape[1]) for each in samples).most_common(1)[0]
    values = np.concatenate([each for each in samples if each.shape[1] == bands]).astype(np.float64)
    values = values[np.isfinite(values).all(1)]
    if not len(values):
        raise OdtkError(f"{dataset.labels.source}: its images, such as {dataset.paths[0]}, hold nothing but nodata")
    repeats = 3 if bands == 1 else 1  # a grey image is given to the backbone as a colour one
    mean, std = values.mean(0).repeat(repeats), values.std(0).repeat(repeats)
    return replace(spec, dtype=dtype, mean=tuple(mean.tolist()), std=tuple(np.where(std > 0, std, 1).tolist()))


def is_axis_aligned(boxes: np.ndarray) -> np.ndarray:
    return np.abs(np.sin(2 * boxes[:, 4])) < AXIS_ALIGNED_SINE


def log_aspect_ratios(boxes: np.ndarray) -> np.ndarray:
    """Of the longer side over the shorter."""
    return np.abs(np.log(boxes[:, 2] / boxes[:, 3]))


def scenes_have_an_up(dataset: Dataset) -> bool:
    """Whether so many oblong objects are axis-aligned that rotating the images would hide something worth learning."""
    boxes = dataset.labels.boxes[dataset.counted]
    oblong = boxes[log_aspect_ratios(boxes) > OBLONG_LOG_RATIO]
    return len(oblong) >= MIN_OBLONG_OBJECTS and bool(is_axis_aligned(oblong).mean() > AXIS_ALIGNED_RATIO)
