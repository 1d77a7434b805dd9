"""An axis-aligned against a rotated model, both scored on rotated truth, as in NVIDIA's article.

    python -m benchmarks.comparison [ssdd] [hit-uav] [scenes] [--minutes M] [--axis-aligned MODEL] [--rotated MODEL]

Each model trains for --minutes: the default one on a CPU, ResNet18FPN on a GPU. The axis-aligned one learns the
bounds of the true ones. `scenes` are generated, and give the picture. ODTK_DATA names the folder of real data.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import odtk
from benchmarks.timing import print_table, processor
from odtk.detections import LabelSet
from odtk.draw import add_caption, draw_boxes
from odtk.formats import read_labels, write_labels
from odtk.geometry import to_corners
from odtk.images import write_image
from odtk.metrics import score
from odtk.scenes import car_park, write_dataset
from odtk.spec import SCORING_THRESHOLD

DATA = Path(os.environ.get("ODTK_DATA", "../shared/data"))
SETS = {"ssdd": "SSDD test", "hit-uav": "HIT-UAV val, cars", "scenes": "Generated scenes"}
# Crops of the images enlarged to suit the anchors, in place of NVIDIA's 90,000 steps on whole ones.
RETINANET = {"backbone": "ResNet18FPN", "scale": 1.5, "crop": 384, "batch": 16, "warmup": 200, "augment": "overhead"}
FIGURES = {
    "Mean IoU": "mean_iou",
    "AP50": "ap50",
    "Pixel precision": "pixel_precision",
    "Pixel recall": "pixel_recall",
    "Pixel F1": "pixel_f1",
}


def only(labels: LabelSet, name: str) -> LabelSet:
    index = [each.name for each in labels.categories].index(name)
    kept = labels.select(labels.labels == index)
    return replace(kept, categories=[labels.categories[index]], labels=np.zeros_like(kept.labels))


def axis_aligned(labels: LabelSet) -> LabelSet:
    boxes = np.column_stack([labels.boxes[:, :2], np.ptp(to_corners(labels.boxes), axis=1), np.zeros(len(labels))])
    return replace(labels, boxes=boxes, rotated=False, heading=False, quads=None)


def load(name: str, folder: Path) -> tuple[Path, LabelSet, LabelSet]:
    """The folder of images, the training labels, and the labels to score on, which training never sees."""
    if name == "scenes":
        images, files = folder / "images", [write_dataset(folder, car_park, *each) for each in ((200, 0), (40, 1))]
    else:
        images = DATA / name / "images"
        files = [DATA / name / "train.json", DATA / name / ("test.json" if name == "ssdd" else "val.json")]
    train, test = (read_labels(each, images) for each in files)
    return (images, only(train, "Car"), only(test, "Car")) if name == "hit-uav" else (images, train, test)


def trained(path: Path, images: Path, labels: LabelSet, given: argparse.Namespace) -> Path:
    write_labels(labels, path.with_suffix(".json"), overwrite=True)
    model: dict[str, Any] = RETINANET if torch.cuda.is_available() else {}
    common = {"minutes": given.minutes, "backbone_weights": given.backbone_weights}
    return odtk.train(path, images=images, annotations=path.with_suffix(".json"), **model, **common).model


def figures(detector: odtk.Detector, images: Path, truth: LabelSet) -> list[str]:
    found = detector.stream([images / each.file_name for each in truth.images])
    names, own = [each.name for each in truth.categories], detector.spec.names  # a ready model may know more classes
    number = np.array([names.index(name) if name in names else -1 for name in own])
    renamed = [replace(each, labels=number[each.labels], heading=False)[number[each.labels] >= 0] for each in found]
    return row(truth, LabelSet.from_detections(truth.images, truth.categories, renamed))


def row(truth: LabelSet, found: LabelSet) -> list[str]:
    report = score(truth, found)
    return [f"{getattr(report, field) or 0:.3f}" for field in FIGURES.values()]


def side_by_side(detectors: dict[str, odtk.Detector]) -> np.ndarray:
    rgb, panels = car_park(np.random.default_rng([2, 0]), 448)[0], []
    for kind, detector in detectors.items():
        found = detector(rgb)
        found = found[found.scores >= detector.spec.score_threshold]
        panels.append(draw_boxes(rgb, found.boxes, found.labels))
        add_caption(panels[-1], kind, 0, 0, (255, 255, 255))
    return np.hstack([panels[0], np.full((len(rgb), 8, 3), 255, np.uint8), panels[1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--minutes", type=float, default=1.0 if torch.cuda.is_available() else 10.0)
    parser.add_argument("--axis-aligned", type=Path, help="a ready axis-aligned checkpoint, for one data set")
    parser.add_argument("--rotated", type=Path, help="a ready rotated checkpoint, for one data set")
    parser.add_argument("--backbone-weights", default="imagenet")
    parser.add_argument("--keep", type=Path, help="a folder for the models, where a second run finds them")
    parser.add_argument("--picture", type=Path, default=Path("docs/images/comparison.jpg"))
    given = parser.parse_args()
    if not set(given.sets) <= set(SETS) or ((given.axis_aligned or given.rotated) and len(given.sets) > 1):
        parser.error(f"choose from {', '.join(SETS)}, and only one with a ready checkpoint")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.sets:
            folder = Path(given.keep or scratch, name)
            images, train, test = load(name, folder)
            kinds = {"Axis-aligned": (given.axis_aligned, axis_aligned(train)), "Rotated": (given.rotated, train)}
            detectors = {
                kind: odtk.Detector.load(
                    ready or trained(folder / f"{kind.lower()}.pth", images, labels, given),
                    score_threshold=SCORING_THRESHOLD,
                )
                for kind, (ready, labels) in kinds.items()
            }
            perfect = replace(axis_aligned(test), scores=np.ones(len(test)))
            rows.append([SETS[name], "Axis-aligned, without a fault", *row(test, perfect)])
            rows += [[SETS[name], kind, *figures(each, images, test)] for kind, each in detectors.items()]
            if name == "scenes":
                write_image(given.picture, side_by_side(detectors))
    print(f"{torch.cuda.get_device_name() if torch.cuda.is_available() else processor()}\n")
    print_table(["Data", "Model", *FIGURES], rows)


if __name__ == "__main__":
    main()
