"""Settings that follow from the data: crop size and normalisation."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from odtk.data.dataset import Dataset
from odtk.data.scale import long_sides
from odtk.spec import InputSpec


def choose_crop(dataset: Dataset, spec: InputSpec) -> int:
    """The side of a training crop: the smallest that holds most objects with some context, and nearly all whole."""
    most, nearly_all = np.percentile(long_sides(dataset, spec), [95, 99])
    return spec.padded(np.clip(max(1.4 * most, 0.9 * nearly_all), 160, 768))


def with_pixel_range(spec: InputSpec, dataset: Dataset) -> InputSpec:
    """Ordinary photographs keep ImageNet's normalisation. Any other depth or bands get their own."""
    samples = []
    for index in np.unique(np.linspace(0, len(dataset) - 1, 16).astype(int)):
        pixels = dataset.read(index)
        if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
            return spec
        step = max(pixels.shape[:2]) // 256 + 1
        samples.append(pixels[::step, ::step].reshape(-1, pixels.shape[2]).copy())
    (dtype, bands), _ = Counter((each.dtype.name, each.shape[1]) for each in samples).most_common(1)[0]
    values = np.concatenate([each for each in samples if each.shape[1] == bands]).astype(np.float64)
    values = values[np.isfinite(values).all(1)]
    repeats = 3 if bands == 1 else 1
    mean, std = values.mean(0).repeat(repeats), values.std(0).repeat(repeats)
    return replace(spec, dtype=dtype, mean=tuple(mean.tolist()), std=tuple(np.where(std > 0, std, 1).tolist()))


def _upright(boxes: np.ndarray) -> np.ndarray:
    return np.abs(np.sin(2 * boxes[:, 4])) < 0.05  # 3% of all angles


def round_classes(dataset: Dataset) -> np.ndarray:
    """A mask of the classes that are labelled with upright squares, such as tanks and coins: they have no angle."""
    boxes, labels = dataset.labels.boxes[dataset.counted], dataset.labels.labels[dataset.counted]
    plain = _upright(boxes) & (np.abs(np.log(boxes[:, 2] / boxes[:, 3])) < 0.2)
    classes = len(dataset.labels.categories)
    return np.bincount(labels, plain, classes) > 0.8 * np.bincount(labels, minlength=classes)


def favours_upright(dataset: Dataset) -> bool:
    """Whether so many oblong objects stand upright that the scenes must have an up, which turning would hide."""
    boxes = dataset.labels.boxes[dataset.counted]
    oblong = boxes[np.abs(np.log(boxes[:, 2] / boxes[:, 3])) > 0.3]
    return len(oblong) >= 500 and bool(_upright(oblong).mean() > 0.25)
