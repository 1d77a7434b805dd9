"""The commands, as users run them. `odtk demo` has no size, and takes the time that it is given."""

import sys
from pathlib import Path

from benchmarks.everything import Job, Place, Work, inputs
from benchmarks.peer import peer_weights

ODTK, YOLO = (Path(sys.executable).with_name(name) for name in ("odtk", "yolo"))


def convert(boxes: int, place: Place) -> Job:
    return [ODTK, "convert", inputs.label_file(place.folder, boxes, "coco"), place.folder / "out.csv", "--overwrite"]


def evaluate(detections: int, place: Place) -> Job:
    pair = inputs.scored_pair(place.folder, detections)
    return [ODTK, "evaluate", "--annotations", pair / "truth.json", "--detections", pair / "found.json"]


def inspect(images: int, place: Place) -> Job:
    return [ODTK, "inspect", inputs.dataset(place.folder, images) / "labels.json", "--output", place.folder / "seen"]


def train(images: int, place: Place) -> Job:
    data = inputs.dataset(place.folder, images)
    files = ["--images", data / "images", "--annotations", data / "labels.json"]
    return [ODTK, "train", place.folder / "new.pth", *files, "--iters", 1, "--override"]


def _infer(images: Path, place: Place) -> Job:
    return [ODTK, "infer", place.model, "--images", images, "--output", place.folder / f"{images.parent.name}.json"]


def infer_folder(images: int, place: Place) -> Job:
    return _infer(inputs.dataset(place.folder, images) / "images", place)


def infer_scene(megapixels: int, place: Place) -> Job:
    return _infer(inputs.scene_file(place.folder, megapixels), place)


def export(side: int, place: Place) -> Job:
    return [ODTK, "export", place.model, place.folder / "out.onnx", "--size", side, 640]


def track(frames: int, place: Place) -> Job:
    return [ODTK, "track", place.model, inputs.video(place.folder, frames), "--output", place.folder / "tracks.mp4"]


def _yolo(mode: str, place: Place, **options: object) -> Job:
    options = {"model": peer_weights(place.folder), "project": place.folder, **options}
    return [YOLO, "obb", mode, *(f"{name}={value}" for name, value in options.items())]


def yolo_predict(images: int, place: Place) -> Job:
    source = inputs.dataset(place.folder, images) / "images"
    return _yolo("predict", place, source=source, imgsz=inputs.SIDE, save=False, save_txt=True)


def yolo_export(side: int, place: Place) -> Job:
    return _yolo("export", place, format="onnx", imgsz=f"{side},640", simplify=False)


def yolo_video(frames: int, place: Place) -> Job:
    """It detects and draws, and is spared the tracking."""
    return _yolo("predict", place, source=inputs.video(place.folder, frames), imgsz=640)


WORK = [
    Work("odtk convert", "boxes", 1000, 100_000, convert),
    Work("odtk evaluate", "detections", 1000, 100_000, evaluate),
    Work("odtk inspect", "images", 10, 1000, inspect),
    Work("odtk train --iters 1", "images", 20, 10_000, train),
    Work("odtk infer FOLDER", "images", 1, 200, infer_folder, "yolo", yolo_predict),
    Work("odtk infer SCENE", "megapixels", 1, 20, infer_scene),
    Work("odtk export", "rows of 640 px", 128, 640, export, "yolo", yolo_export),
    Work("odtk track", "frames", 10, 100, track, "yolo", yolo_video),
]
