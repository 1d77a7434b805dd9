"""One 1024 x 1024 image, array in to boxes out, against YOLO26n-obb's predict, on whatever device is there.

    python -m benchmarks.latency MODEL.pth IMAGES

The image is a mosaic of the pictures in IMAGES, so that our model has objects to decode and suppress.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import odtk
from benchmarks.peer import peer, peer_weights, use_all_cores
from benchmarks.timing import duration, print_table, processor, seconds
from odtk.images import list_images, read_image, to_display

SIDE = 1024


def mosaic(folder: Path) -> np.ndarray:
    canvas, paths = np.zeros((SIDE, SIDE, 3), np.uint8), iter(list_images(folder))
    for top in range(0, SIDE, 256):
        for left in range(0, SIDE, 512):
            part = to_display(read_image(next(paths)))[:256, :512]
            canvas[top : top + part.shape[0], left : left + part.shape[1]] = part
    return canvas


def row(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> list[str]:
    """The two take turns, so that both meet the same machine."""
    times = [(seconds(ours, budget=0.4), seconds(theirs, budget=0.4)) for _ in range(5)]
    mine, other = map(statistics.median, zip(*times, strict=True))
    return [name, duration(mine), duration(other), f"{other / mine:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    arguments = parser.parse_args()
    image, on_gpu = mosaic(arguments.images), torch.cuda.is_available()
    detector = odtk.Detector.load(arguments.model)
    print(f"{torch.cuda.get_device_name() if on_gpu else processor()}; {len(detector(image))} objects in the image")
    with tempfile.TemporaryDirectory() as folder:
        weights = peer_weights(Path(folder), len(detector.spec.names))
        theirs, half = peer(weights), {"half": True} if on_gpu else {}
        theirs.predict(image, imgsz=SIDE, **half)
        use_all_cores()
        rows = [row("PyTorch", lambda: detector(image), lambda: theirs.predict(image, imgsz=SIDE, **half))]
        if not on_gpu:
            full = odtk.Detector.load(arguments.model, full_precision=True)
            rows.append(
                row("PyTorch, --full-precision", lambda: full(image), lambda: theirs.predict(image, imgsz=SIDE))
            )
            odtk.export(arguments.model, Path(folder, "ours.onnx"), size=(SIDE,))
            our_onnx = odtk.Detector.load(Path(folder, "ours.onnx"))
            their_onnx = peer(peer(weights).export(format="onnx", imgsz=SIDE, simplify=False))
            rows.append(row("ONNX Runtime", lambda: our_onnx(image), lambda: their_onnx.predict(image, imgsz=SIDE)))
    print_table(["Runtime", "odtk", "YOLO26n-obb", "Ratio"], rows)


if __name__ == "__main__":
    main()
