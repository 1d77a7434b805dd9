"""Inputs on which to calibrate an export and to verify it."""

from collections.abc import Iterator

import cv2
import numpy as np

from odtk._utils.atomic import PathLike
from odtk.images import Window, ground_resolution, list_images, open_image
from odtk.inference.batching import NetworkInput, preprocess
from odtk.inference.runtimes.export_format import ExportInfo
from odtk.scenes import car_park
from odtk.spec import Size

_ELLIPSE_COUNT = 16


def sample_inputs(folder: PathLike, info: ExportInfo, count: int) -> Iterator[NetworkInput]:
    """Up to `count` inputs from across a folder. An image that is too large for one gives several random crops."""
    paths, spec, rng = list_images(folder), info.spec.input, np.random.default_rng(0)
    chosen = paths if len(paths) <= count else [paths[index * len(paths) // count] for index in range(count)]
    for path in chosen:
        with open_image(path, spec) as image:
            scale = spec.scale_for(*image.size, ground_resolution(path))
            crop = Size(
                *(min(whole, int(side / scale) or 1) for whole, side in zip(image.size, info.size, strict=True))
            )
            for _ in range(min(count // len(chosen), image.size.area // crop.area)):
                left, top = rng.integers(np.subtract(image.size, crop) + 1).tolist()
                if (pixels := image.read(Window(left, top, *crop))) is not None:
                    yield preprocess(pixels, scale, spec, fixed_size=info.size, limit=info.size)


def generated_input(info: ExportInfo) -> NetworkInput:
    """A picture that most models find something in: a car park, and bright and dark shapes of the objects' size."""
    rng, spec, (width, height) = np.random.default_rng(0), info.spec.input, info.size
    brightness = rng.normal(-1.6, 0.2, (height, width)).astype(np.float32)  # in standard deviations from the mean
    brightness[height // 2 :, width // 2 :] += 2
    for _ in range(_ELLIPSE_COUNT):
        length = rng.uniform(0.1, 0.6) * min(spec.object_size, height, width)
        ellipse = rng.uniform(0, (width, height)).tolist(), (length, length / 3), rng.uniform(0, 180)
        cv2.ellipse(brightness, ellipse, float(rng.choice([2, 2, -2])), cv2.FILLED)
    pixels = (brightness + rng.normal(0, 0.1, (height, width)))[..., None] * spec.std + spec.mean
    if np.issubdtype(spec.dtype, np.integer):
        pixels = pixels.clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    if (spec.dtype, spec.bands) == ("uint8", 3):
        cars = car_park(rng)[0][: height // 2, : width // 2]
        pixels[: cars.shape[0], : cars.shape[1]] = cars
    return NetworkInput(pixels.astype(spec.dtype), info.size)
