"""Time and peak memory of reading labels and images, beside pycocotools and OpenCV."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import duration, print_table, processor, seconds
from odtk.detections import Category, ImageInfo, LabelSet
from odtk.formats import write_labels
from odtk.images import read_image

# The clock starts before the imports. VmHWM is the peak of this process alone; ru_maxrss would count its parent's.
_MEASURED = """
import re, sys, time
start = time.perf_counter()
{}
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
ODTK = "from odtk.formats import read_labels; read_labels(sys.argv[1])"
PYCOCOTOOLS = "from pycocotools.coco import COCO; COCO(sys.argv[1])"


def random_labels(images: int, each: int) -> LabelSet:
    rng, count = np.random.default_rng(0), images * each
    boxes = np.c_[
        rng.uniform((0, 0, 8, 4), (1024, 1024, 120, 60), (count, 4)).round(2), rng.uniform(-1.57, 1.57, count)
    ]
    return LabelSet(
        [ImageInfo(index, f"{index:07}.jpg", 1024, 1024) for index in range(images)],
        [Category(index, f"class-{index}") for index in range(15)],
        image_index=np.arange(count) // each,
        labels=rng.integers(0, 15, count),
        boxes=boxes,
        crowd=np.zeros(count, bool),
        ignore=np.zeros(count, bool),
    )


def measure(code: str, path: Path, runs: int) -> tuple[float, str]:
    """The best time of some runs, and the peak memory."""
    command = [sys.executable, "-c", _MEASURED.format(code), path]
    results = [subprocess.run(command, check=True, capture_output=True).stdout.split()[-2:] for _ in range(runs)]
    return min(float(time) for time, _ in results), f"{int(results[0][1]) / 1024:,.0f} MB"


def labels_table(folder: Path, runs: int) -> None:
    rows = []
    for count in (100_000, 1_000_000):
        path = folder / f"{count}.json"
        write_labels(random_labels(count // 50, 50), path)
        path.write_bytes(path.read_bytes().replace(b'"odtk":', b'"note":', 1))  # so that it is checked like any other
        (ours, memory), (theirs, their_memory) = measure(ODTK, path, runs), measure(PYCOCOTOOLS, path, runs)
        peer = f"{duration(theirs)}, {their_memory}", f"{theirs / ours:.1f}x"
        rows.append((f"COCO, {count:,} boxes with polygons", f"{duration(ours)}, {memory}", *peer))
    for count in (1_000, 10_000):
        write_labels(random_labels(count, 50), folder / str(count), "dota")
        ours, memory = measure(ODTK, folder / str(count), runs)
        rows.append((f"DOTA, {count:,} files of 50 boxes", f"{duration(ours)}, {memory}", "", ""))
    print_table(("Reading, imports included", "odtk", "pycocotools", "Speed-up"), rows)


def images_table(folder: Path) -> None:
    rows = []
    for side, suffix in ((512, "jpg"), (2048, "jpg"), (512, "png"), (2048, "tif")):
        path = folder / f"{side}.{suffix}"
        noise = np.random.default_rng(0).integers(0, 256, (side // 8, side // 8, 3), np.uint8)
        cv2.imwrite(str(path), cv2.resize(noise, (side, side)))
        ours = seconds(lambda path=path: read_image(path), budget=0.3)
        theirs = seconds(lambda path=path: cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), budget=0.3)
        rows.append((f"{side} x {side} .{suffix}", duration(ours), duration(theirs)))
    print_table(("Image to RGB", "odtk", "OpenCV"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2)
    print(processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        labels_table(Path(scratch), parser.parse_args().runs)
        print()
        images_table(Path(scratch))
