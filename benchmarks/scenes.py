"""Folders and large scenes: `python -m benchmarks.scenes MODEL [folder] [seams] [slicer] [geotiff]`.

MODEL is a checkpoint trained on SSDD, whose images come from the folder that ODTK_DATA names.
SPLIT=val takes them from the validation split, for choosing settings.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peer import peer, peer_weights, use_all_cores
from benchmarks.timing import duration, print_table, processor
from odtk import Detector
from odtk.detections import ImageInfo, LabelSet
from odtk.formats import read_labels
from odtk.images import read_image, to_display, write_image
from odtk.metrics import average_precision
from odtk.spec import SCORING_THRESHOLD

SSDD = Path(os.environ.get("ODTK_DATA", "../shared/data")) / "ssdd"
SPLIT = os.environ.get("SPLIT", "test")
PROGRAMS = Path(sys.executable).parent
Row = tuple[str, str]

# Runs the command in a process of its own, with a clock around the runtime.
_CLOCKED = """
import sys, time
from odtk.cli import main
from odtk.inference import detector
load, spent = detector.load_runtime, []
def load_clocked(*arguments):
    runtime = load(*arguments)
    call = type(runtime).__call__
    def clocked(*arguments):
        start = time.perf_counter()
        found = call(*arguments)
        spent.append(time.perf_counter() - start)
        return found
    type(runtime).__call__ = clocked
    return runtime
detector.load_runtime = load_clocked
main(sys.argv[1:])
print(sum(spent), next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def ships() -> tuple[LabelSet, list[np.ndarray]]:
    truth = read_labels(SSDD / f"{SPLIT}.json", SSDD / "images")
    return truth, [to_display(read_image(SSDD / "images" / each.file_name)) for each in truth.images]


def pasted(images: list[np.ndarray], width: int) -> tuple[np.ndarray, np.ndarray]:
    """The images edge to edge in rows, on black, and where each one's corner went."""
    corners, x, y, bottom = [], 0, 0, 0
    for image in images:
        if x + image.shape[1] > width:
            x, y = 0, bottom
        corners.append((x, y))
        x, bottom = x + image.shape[1], max(bottom, y + len(image))
    scene = np.zeros((bottom, width, 3), np.uint8)
    for image, (x, y) in zip(images, corners, strict=True):
        scene[y : y + len(image), x : x + image.shape[1]] = image
    return scene, np.array(corners)


def square(side: int) -> np.ndarray:
    return pasted(list(islice(cycle(ships()[1]), side * side // 150_000)), side)[0][:side]


def folder(model: str, scratch: Path) -> Iterator[Row]:
    """Both commands, start-up included, at 1024 x 1024 (the peer's default) and at SSDD's own size."""
    weights, scene = peer_weights(scratch), square(4096)
    large, small = scratch / "large", scratch / "small"
    small.mkdir()
    corners = np.random.default_rng(0).integers(0, 3072, (200, 2))
    for number, ((x, y), path) in enumerate(zip(corners, sorted((SSDD / "images").iterdir()), strict=False)):
        write_image(large / f"{number}.jpg", scene[y : y + 1024, x : x + 1024])
        shutil.copy(path, small)
    for images, side, label in ((large, 1024, "1024 x 1024"), (small, 512, "about 500 x 350")):
        ours = [PROGRAMS / "odtk", "infer", model, "--images", images, "--output", scratch / "found.json"]
        theirs = [PROGRAMS / "yolo", "obb", "predict", f"model={weights}", f"source={images}", f"imgsz={side}"]
        theirs += ["save=False", "save_txt=True", f"project={scratch}"]
        subprocess.run([*ours[:4], next(images.iterdir()), *ours[5:]], check=True, capture_output=True)  # fills caches
        yield _against(f"200 images of {label}, against `yolo obb predict`", _once(ours), _once(theirs))


def _once(command: list[Any]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def _against(work: str, ours: float, theirs: float) -> Row:
    return work, f"{duration(ours)} against {duration(theirs)}: {theirs / ours:.1f}x"


def seams(model: str, _: Path) -> Iterator[Row]:
    detector, (truth, images) = Detector.load(model, score_threshold=SCORING_THRESHOLD), ships()
    apart = LabelSet.from_detections(truth.images, truth.categories, list(detector.stream(images)))
    scene, corners = pasted(images, 6500)
    boxes, one = truth.boxes.copy(), [ImageInfo(1, "scene")]
    boxes[:, :2] += corners[truth.image_index]
    scene_truth = replace(truth, images=one, image_index=np.zeros(len(truth), np.int64), boxes=boxes, quads=None)
    together = LabelSet.from_detections(one, truth.categories, [detector(scene)])
    before, after = average_precision(truth, apart).ap50, average_precision(scene_truth, together).ap50
    work = f"AP50 of {len(images)} images pasted into one scene, against image by image"
    yield work, f"{after:.3f} against {before:.3f}"
    counts = []
    for x, y in np.random.default_rng(0).integers(0, 1024, (10, 2)):
        found = detector(np.pad(scene, ((y, 0), (x, 0), (0, 0))))
        counts.append((found.scores >= detector.spec.score_threshold).sum())
    mean = np.mean(counts)
    spread = f"deviation {np.std(counts) / mean:.1%}, at most {np.abs(counts - mean).max() / mean:.1%} from the mean"
    yield "Count in that scene, at 10 random offsets", f"{min(counts)} to {max(counts)}: {spread}"


def slicer(model: str, scratch: Path) -> Iterator[Row]:
    """supervision's slicer, with the peer's default size and its own default overlap of 100 pixels."""
    import supervision

    scene, detector, yolo = square(8000), Detector.load(model), peer(peer_weights(scratch))

    def predict(tile: np.ndarray) -> Any:
        return supervision.Detections.from_ultralytics(yolo(tile, imgsz=1024, verbose=False)[0])

    def timed(work: Callable[[np.ndarray], object]) -> float:
        work(scene[:2100, :2100])
        use_all_cores()
        start = time.perf_counter()
        work(scene)
        return time.perf_counter() - start

    ours, theirs = timed(detector), timed(supervision.InferenceSlicer(predict, slice_wh=1024))
    yield _against("An 8,000 x 8,000 scene, against supervision's slicer with YOLO26n-obb", ours, theirs)


def geotiff(model: str, scratch: Path, side: int = 20_000) -> Iterator[Row]:
    import rasterio

    path, block = scratch / "scene.tif", square(4096).transpose(2, 0, 1)
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, 400_000, 0, -10, 5_800_000)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", num_threads=2, **place, **layout) as file:
        for top in range(0, side, 4096):
            for left in range(0, side, 4096):
                part = block[:, : side - top, : side - left]
                file.write(part, window=((top, top + part.shape[1]), (left, left + part.shape[2])))
    command = [sys.executable, "-c", _CLOCKED, "infer", model, "--images", path, "--output", scratch / "found.geojson"]
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    total, (network, kilobytes) = time.perf_counter() - start, map(float, output.split()[-2:])
    work = f"A {side:,} x {side:,} deflated GeoTIFF to GeoJSON"
    yield f"{work}: memory", f"{kilobytes / 1e6:.2f} GB"
    yield f"{work}: time in the network", f"{network / total:.0%} of {duration(total)}, start-up included"


def main() -> None:
    parts = {each.__name__: each for each in (folder, seams, slicer, geotiff)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    rows: list[Row] = []
    for name in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            rows += parts[name](sys.argv[1], Path(scratch))
    print(processor())
    print_table(("Work", "Measured"), rows)


if __name__ == "__main__":
    main()
