"""`odtk demo`: the whole job on generated scenes."""

import logging
from pathlib import Path

import odtk
from odtk.errors import OdtkError, option

logger = logging.getLogger(__name__)

_MARKER = ".odtk-demo"  # a file that shows a folder to be the demo's own
_SCENE_COUNTS = {"train": 200, "test": 40}


def demo(*, output: Path = Path("odtk-demo"), minutes: float = 1.5, backbone_weights: str = "imagenet") -> None:
    """Draw a labelled car park, train on it, score unseen scenes and save a picture.

    Parameters
    ----------
    output
        The folder for the scenes, the model and the picture. A second run there resumes the first.
    minutes
        How long to train.
    backbone_weights
        imagenet (downloaded), random, or a file of timm weights.
    """
    _claim_folder(output)
    logger.info(f"Drawing car parks in {output}")
    _write_scenes(output)
    odtk.train(
        output / "cars.pth",
        images=output / "images",
        annotations=output / "train.json",
        minutes=minutes,
        absolute_angle=True,
        backbone_weights=backbone_weights,
    )
    _detect_test_scenes(output)
    print(odtk.evaluate(output / "test.json", output / "found.json").table())
    print(f"Picture of the detections: {_save_picture(output)}")


def _claim_folder(folder: Path) -> None:
    """Refuse a folder in which the demo would replace somebody's files, or train on their labels."""
    is_ours = (folder / _MARKER).exists() or all(
        (folder / name).exists() for name in ("images/0-00000.jpg", "cars.pth")
    )
    names = ("images", "train.json", "test.json", "cars.pth", "found.json", "found.jpg")
    if not is_ours and (taken := [name for name in names if (folder / name).exists()]):
        raise OdtkError(f"{folder / taken[0]}: was not written by the demo; give another {option('output')}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()


def _write_scenes(folder: Path) -> None:
    from odtk.scenes import car_park, write_dataset

    for seed, (split, count) in enumerate(_SCENE_COUNTS.items()):
        if not (labels := folder / f"{split}.json").exists():
            write_dataset(folder, car_park, count, seed).rename(labels)


def _detect_test_scenes(folder: Path) -> None:
    from odtk.detections import LabelSet
    from odtk.formats import read_labels, write_labels
    from odtk.spec import SCORING_THRESHOLD

    detector = odtk.Detector.load(folder / "cars.pth", score_threshold=SCORING_THRESHOLD)
    truth = read_labels(folder / "test.json")
    found = list(detector.stream(folder / "images" / image.file_name for image in truth.images))
    write_labels(LabelSet.from_detections(truth.images, truth.categories, found), folder / "found.json", overwrite=True)


def _save_picture(folder: Path) -> Path:
    import numpy as np

    from odtk.images import write_image
    from odtk.scenes import car_park

    detector = odtk.Detector.load(folder / "cars.pth", scaling="pixels")
    scenes = [car_park(np.random.default_rng(seed), size=416)[0] for seed in (2, 3)]
    write_image(path := folder / "found.jpg", np.hstack([detector(scene).draw() for scene in scenes]))
    return path
