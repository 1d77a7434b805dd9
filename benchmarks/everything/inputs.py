"""Generated inputs of any size. Files are made once in the shared folder."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, wraps
from pathlib import Path

import numpy as np

from benchmarks.formats import random_labels
from benchmarks.scoring import workload
from odtk.detections import ImageInfo
from odtk.formats import read_labels, write_labels
from odtk.images import write_image
from odtk.scenes import car_park, write_dataset

SIDE, DIFFERENT = 448, 20
photo = partial(car_park, size=SIDE)


def once(suffix: str) -> Callable[[Callable[..., object]], Callable[..., Path]]:
    """Turn `make(path, *arguments)` into a function of a folder and those arguments, which returns the path."""

    def decorate(make: Callable[..., object]) -> Callable[..., Path]:
        @wraps(make)
        def made(folder: Path, *arguments: object) -> Path:
            path = folder / f"{'-'.join(map(str, (make.__name__, *arguments)))}{suffix}"
            if not path.exists():
                make(path, *arguments)
            return path

        return made

    return decorate


@cache
def scene(megapixels: int) -> np.ndarray:
    block = np.vstack([np.hstack([photo(np.random.default_rng([7, y, x]))[0] for x in range(2)]) for y in range(2)])
    side = round(1000 * megapixels**0.5)
    return np.pad(block, ((0, side - len(block)), (0, side - len(block)), (0, 0)), "wrap")


@once(".jpg")
def scene_file(path: Path, megapixels: int) -> None:
    write_image(path, scene(megapixels))


@once("")
def originals(path: Path) -> None:
    write_dataset(path, photo, DIFFERENT, 7).rename(path / "labels.json")


@once("")
def dataset(path: Path, count: int) -> None:
    """`labels.json` and `images`, which are links to a few different ones."""
    source = originals(path.parent)
    labels, numbers = read_labels(source / "labels.json"), np.arange(count) % DIFFERENT
    (path / "images").mkdir(parents=True)
    for number, original in enumerate(numbers):
        os.link(source / "images" / labels.images[original].file_name, path / "images" / f"{number}.jpg")
    rows = [labels.rows_of(each)[:10] for each in numbers]
    images = [ImageInfo(number, f"{number}.jpg", SIDE, SIDE) for number in range(count)]
    index = np.repeat(np.arange(count), list(map(len, rows)))
    write_labels(replace(labels.select(np.concatenate(rows)), images=images, image_index=index), path / "labels.json")


@once("")
def label_file(path: Path, boxes: int, name: str) -> None:
    write_labels(random_labels(boxes // 50, 50), path, name)


@once("")
def scored_pair(path: Path, detections: int) -> None:
    for name, labels in zip(("truth.json", "found.json"), workload(detections // 100, detections, 1024), strict=True):
        write_labels(labels, path / name)


@once(".mp4")
def video(path: Path, frames: int) -> None:
    """A camera that drifts over a car park."""
    from fractions import Fraction

    from odtk.tracking.video import Frame, VideoWriter

    writer = VideoWriter(path, Fraction(25), 352, 640)
    for frame in range(frames):
        left = round(180 + 170 * np.sin(frame / 60))
        writer.write(Frame(frame / 25, scene(1)[:352, left : left + 640].copy()))
    writer.close()
