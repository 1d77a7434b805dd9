"""AP50 with the defaults on the same photos at other resolutions, and on scenes that are pasted together from them.

    python -m benchmarks.resolution MODEL LABELS IMAGES [--count N]

MODEL is anything that `Detector.load` takes. In brackets is the figure with scaling="pixels", which suits a scene.
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path

import numpy as np

import odtk
from benchmarks.timing import print_table
from odtk.detections import Detections, ImageInfo, LabelSet
from odtk.formats import read_labels
from odtk.images import read_image
from odtk.images.preprocess import rescale
from odtk.spec import SCORING_THRESHOLD, Size

PHOTO_FACTORS = (1, 0.5, 2, 3, 6)
SCENE_FACTORS = (2, 5)

Sample = tuple[np.ndarray, Detections]  # an image and its true objects


def photos(samples: list[Sample], factor: float) -> Iterator[Sample]:
    return ((rescale(pixels, factor), truth.scaled(factor)) for pixels, truth in samples)


def scenes(samples: list[Sample], across: int) -> Iterator[Sample]:
    width, height = np.max([Size.of(pixels) for pixels, _ in samples], 0)
    for group in batched(samples, across**2, strict=False):
        canvas, parts = np.zeros((across * height, across * width, 3), np.uint8), []
        for index, (pixels, truth) in enumerate(group):
            left, top = index % across * width, index // across * height
            canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
            parts.append(truth.translated(left, top))
        yield canvas, Detections.concatenate(parts)


def ap50(model: str, samples: Iterable[Sample], scaling: str = "auto") -> str:
    detector = odtk.Detector.load(model, score_threshold=SCORING_THRESHOLD, scaling=scaling)
    truths, found = zip(*((truth, detector(pixels)) for pixels, truth in samples), strict=True)
    images = [ImageInfo(number, str(number)) for number in range(len(found))]
    pair = (LabelSet.from_detections(images, detector.spec.categories, each) for each in (truths, found))
    return f"{odtk.evaluate(*pair).as_dict()['AP50']:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("labels", type=Path, help="with the model's classes, in its order")
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=100, help="the most images to use")
    given = parser.parse_args()
    labels, samples = read_labels(given.labels, given.images), []
    for index, image in enumerate(labels.images[: given.count]):
        rows = labels.rows_of(index)
        truth = Detections(labels.boxes[rows], np.ones(len(rows)), labels.labels[rows])
        samples.append((read_image(given.images / image.file_name), truth))
    row = [ap50(given.model, photos(samples, factor)) for factor in PHOTO_FACTORS]
    for across in SCENE_FACTORS:
        auto, pixels = (ap50(given.model, scenes(samples, across), scaling) for scaling in ("auto", "pixels"))
        row.append(f"{auto} ({pixels})")
    print_table([*(f"{each:g}×" for each in PHOTO_FACTORS), *(f"{n} × {n} scene" for n in SCENE_FACTORS)], [row])


if __name__ == "__main__":
    main()
