"""Ultralytics YOLO26n-obb, the peer in the benchmarks. It is used only as an installed package."""

import os
from pathlib import Path
from typing import Any

from odtk._utils.cpu import usable_cores

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")


def use_all_cores() -> None:
    """Call after the peer's first prediction, which leaves torch one core fewer, for us too."""
    import torch

    torch.set_num_threads(usable_cores())


def peer(weights: Path | str) -> Any:
    from ultralytics import YOLO

    return YOLO(str(weights), task="obb")


def peer_weights(folder: Path, classes: int = 1) -> Path:
    """Save a YOLO26n-obb with random weights. It finds nothing, so timings spare it all work on the boxes."""
    from ultralytics.nn.tasks import OBBModel

    model, path = peer("yolo26n-obb.yaml"), folder / "yolo26n-obb.pt"
    arguments = model.model.args
    model.model = OBBModel("yolo26n-obb.yaml", nc=classes, verbose=False)
    model.model.args, model.model.task = arguments, "obb"
    model.save(path)
    return path
