"""The whole job on generated scenes: draw a labelled car park, train, score unseen scenes and save a picture."""

import logging
from functools import partial
from pathlib import Path

import numpy as np

from odtk.detections import LabelSet
from odtk.draw import draw_detections
from odtk.formats import read_labels, write_labels
from odtk.images import locate_images, write_image
from odtk.inference import Detector
from odtk.metrics import Report, score
from odtk.scenes import car_park, write_dataset
from odtk.spec import SCORING_THRESHOLD
from odtk.training import train

logger = logging.getLogger(__name__)


def _scenes(folder: Path, name: str, count: int, seed: int) -> Path:
    path = folder / f"{name}.json"
    if not path.exists():
        write_dataset(folder, car_park, count, seed).rename(path)
    return path


def run_demo(folder: Path, minutes: float, backbone_weights: str) -> tuple[Report, Path]:
    """Returns the scores on unseen scenes and the picture. A second run in one folder resumes the first."""
    logger.info(f"Drawing car parks in {folder}")
    images, model = folder / "images", folder / "cars.pth"
    training, unseen = _scenes(folder, "train", 200, seed=0), _scenes(folder, "test", 40, seed=1)
    train(
        model,
        images=images,
        annotations=training,
        minutes=minutes,
        absolute_angle=True,
        backbone_weights=backbone_weights,
    )

    detector, truth = Detector.load(model, score_threshold=SCORING_THRESHOLD), read_labels(unseen, images)
    each = list(detector.stream(locate_images([image.file_name for image in truth.images], images)))
    found = LabelSet.from_detections(truth.images, truth.categories, each)
    write_labels(found, folder / "found.json", overwrite=True)

    scenes = map(partial(car_park, size=416), map(np.random.default_rng, (2, 3)))
    panels = []
    for rgb, _, _ in scenes:
        objects = detector(rgb)
        panels.append(draw_detections(rgb, objects[objects.scores >= detector.spec.score_threshold]))
    write_image(folder / "found.jpg", np.hstack(panels))
    return score(truth, found), folder / "found.jpg"
