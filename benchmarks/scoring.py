"""Scoring against hotcoco's oriented boxes: python -m benchmarks.scoring [LABELS]

Both start from data that is already in their own types. Ours computes every figure, and hotcoco only COCO's AP,
for one area range and one limit on detections. With a label file, the whole of `odtk evaluate` is timed too.
"""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import duration, print_table, process_seconds, processor, seconds
from odtk.detections import Category, ImageInfo, LabelSet
from odtk.formats import read_labels, write_labels
from odtk.metrics import score


def workload(images: int, detections: int, side: float, classes: int = 10) -> tuple[LabelSet, LabelSet]:
    """Two detections for each object: four in five near an object, and the rest anywhere."""
    rng = np.random.default_rng(0)
    infos = [ImageInfo(i, f"{i}.jpg", int(side), int(side)) for i in range(images)]
    categories = [Category(i + 1, f"class {i}") for i in range(classes)]

    def scatter(count: int) -> np.ndarray:
        return rng.uniform((0, 0, 20, 10, -np.pi / 2), (side, side, 80, 30, np.pi / 2), (count, 5))

    def label_set(rows: np.ndarray, boxes: np.ndarray, scores: np.ndarray | None) -> LabelSet:
        unset = np.zeros(len(rows), bool)
        return LabelSet(infos, categories, image_index[rows], labels[rows], boxes, unset, unset, scores)

    count = detections // 2
    image_index, labels = np.sort(rng.integers(images, size=count)), rng.integers(classes, size=count)
    true_boxes, near = scatter(count), np.sort(rng.integers(count, size=detections))
    boxes = true_boxes[near] + rng.uniform(-1, 1, (detections, 5)) * (3, 3, 4, 3, 0.1)
    stray = rng.random(detections) < 0.2
    boxes[stray] = scatter(stray.sum())
    return label_set(np.arange(count), true_boxes, None), label_set(near, boxes, rng.random(detections))


def _hotcoco_data(objects: LabelSet) -> Any:
    from hotcoco import COCO

    rows = zip(objects.image_index.tolist(), objects.labels.tolist(), objects.boxes.tolist(), strict=True)
    annotations = [
        {"id": i + 1, "image_id": image, "category_id": label + 1, "obb": box, "area": box[2] * box[3], "iscrowd": 0}
        | ({} if objects.scores is None else {"score": float(objects.scores[i])})
        for i, (image, label, box) in enumerate(rows)
    ]
    images = [{"id": i.id, "file_name": i.file_name, "width": i.width, "height": i.height} for i in objects.images]
    categories = [{"id": each.id, "name": each.name} for each in objects.categories]
    return COCO({"images": images, "categories": categories, "annotations": annotations})


def hotcoco_job(truth: LabelSet, found: LabelSet) -> Callable[[], float]:
    """A call that gives hotcoco's AP."""
    from hotcoco import COCOeval

    their_truth, their_found = _hotcoco_data(truth), _hotcoco_data(found)

    def peer() -> float:
        run = COCOeval(their_truth, their_found, "obb")
        run.params.max_dets, run.params.area_rng, run.params.area_rng_lbl = [10_000], [[0, 1e18]], ["all"]
        with contextlib.redirect_stdout(io.StringIO()):
            run.evaluate()
            run.accumulate()
        return float(np.mean(run.eval["precision"]))

    return peer


def measure(images: int = 1000, classes: int = 10) -> tuple[float, float]:
    """(our seconds, hotcoco's seconds) for 100,000 detections."""
    truth, found = workload(images, 100_000, 1024, classes)
    peer = hotcoco_job(truth, found)
    ours, theirs = score(truth, found).ap, peer()
    if ours is None or abs(ours - theirs) > 1e-4:
        raise RuntimeError(f"the answers differ: AP {ours} against hotcoco's {theirs}")
    return seconds(lambda: score(truth, found)), seconds(peer)


def command_seconds(labels: str) -> tuple[int, float]:
    """The number of detections, 20 around each true object, and the time of `odtk evaluate` on them."""
    truth, rng = read_labels(labels), np.random.default_rng(0)
    found = truth.select(np.repeat(np.arange(len(truth)), 20))
    boxes = found.boxes + rng.uniform(0, 1, (len(found), 5)) * (4, 4, 4, 4, 0.1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "found.json")
        write_labels(replace(found, boxes=boxes, scores=rng.random(len(found)), quads=None), path)
        command = [sys.executable, "-m", "odtk", "evaluate", "--annotations", labels, "--detections", str(path)]
        return len(found), process_seconds(command)


def main() -> None:
    rows = []
    for images, classes in ((1000, 10), (5000, 80), (100, 1)):
        ours, theirs = measure(images, classes)
        work = f"100,000 detections; images: {images:,}; classes: {classes}"
        rows.append((work, duration(ours), duration(theirs), f"{theirs / ours:.1f}×"))
    for detections in (200_000, 2_000_000):
        pair = workload(1, detections, 20_000 * (detections / 200_000) ** 0.5, classes=1)
        ours = seconds(lambda pair=pair: score(*pair), at_least=1)
        rows.append((f"One scene, {detections // 2:,} objects, {detections:,} detections", duration(ours), "", ""))
    for labels in sys.argv[1:]:
        detections, taken = command_seconds(labels)
        rows.append((f"`odtk evaluate` with start-up, {detections:,} detections", duration(taken), "", ""))
    print(processor())
    print_table(("Work", "odtk", "hotcoco", "Ratio"), rows)


if __name__ == "__main__":
    main()
