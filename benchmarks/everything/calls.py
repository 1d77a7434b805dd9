"""The public functions. `odtk.train` and `odtk.export` are all that their commands run, so those stand for them."""

from collections.abc import Callable
from functools import partial

import numpy as np

import odtk
from benchmarks import traffic
from benchmarks.everything import Job, Place, Work, inputs
from benchmarks.formats import random_labels
from benchmarks.geometry_boxes import anchors, clustered, in_degrees, scattered
from benchmarks.peer import peer, peer_weights, use_all_cores
from benchmarks.scoring import hotcoco_job, workload
from odtk import geometry
from odtk.formats import read_labels, write_labels
from odtk.images import read_image


def boxes(count: int, seed: int = 5) -> np.ndarray:
    return scattered(count, 700, seed)


def on(function: Callable[..., object], arguments: Callable[[int], tuple]) -> Callable[[int, Place], Job]:
    return lambda size, _: partial(function, *arguments(size))


def of_boxes(function: Callable[..., object], form: Callable = np.asarray, large: int = 100_000) -> Work:
    return Work(function.__name__, "boxes", 10, large, on(function, lambda count: (form(boxes(count)),)))


def powerboxes_iou(count: int, _: Place) -> Job:
    import powerboxes

    return partial(powerboxes.parallel_rotated_iou_distance, in_degrees(boxes(count)), in_degrees(boxes(300, 6)))


def powerboxes_nms(count: int, _: Place) -> Job:
    import powerboxes

    proposals, scores = clustered(count)
    return partial(powerboxes.rtree_rotated_nms, in_degrees(proposals), scores.astype(np.float64), 0.5, 0.0)


def opencv_rectangle(count: int, _: Place) -> Job:
    import cv2

    return partial(cv2.minAreaRect, boxes(count)[:, :2].copy())


def reading(name: str) -> Callable[[int, Place], Job]:
    return lambda count, place: partial(read_labels, inputs.label_file(place.folder, count, name))


def writing(name: str) -> Callable[[int, Place], Job]:
    return lambda count, place: partial(
        write_labels, random_labels(count // 50, 50), place.folder / f"written-{name}-{count}", name, overwrite=True
    )


def pycocotools(count: int, place: Place) -> Job:
    from pycocotools.coco import COCO

    return partial(COCO, inputs.label_file(place.folder, count, "coco"))


def opencv_image(megapixels: int, place: Place) -> Job:
    import cv2

    return partial(cv2.imread, inputs.scene_file(place.folder, megapixels), cv2.IMREAD_COLOR_RGB)


def scored(detections: int) -> tuple:
    return workload(detections // 100, detections, 1024)


def detecting(megapixels: int, place: Place) -> Job:
    return partial(odtk.Detector.load(place.model), inputs.scene(megapixels))


def yolo_detecting(megapixels: int, place: Place) -> Job:
    scene = inputs.scene(megapixels)
    job = partial(peer(peer_weights(place.folder)).predict, scene, imgsz=-(-len(scene) // 32) * 32)
    job()
    use_all_cores()
    return job


def streaming(count: int, place: Place) -> Job:
    detector, paths = (
        odtk.Detector.load(place.model),
        sorted((inputs.dataset(place.folder, count) / "images").iterdir()),
    )
    return lambda: sum(map(len, detector.stream(paths)))


def picturing(method: str) -> Callable[[int, Place], Job]:
    def job(count: int, _: Place) -> Job:
        found = odtk.Detections(boxes(count), np.linspace(1, 0.3, count), np.arange(count) % 2, ("car", "van"))
        return partial(getattr(found, method), inputs.scene(1))

    return job


def tracking(objects: int, _: Place) -> Job:
    from odtk.tracking import Tally, Tracker

    rng = np.random.default_rng(1)
    frames = list(traffic.detect(rng, traffic.roundabouts(rng, objects // 20, 20)))

    def run() -> None:
        tracker, tally = Tracker(), Tally([(150, 0, 150, 300)], [(0, 0, 300, 200)])
        for tracks in filter(None, map(tracker.update, frames)):
            tally.update(tracks)

    return run


def _corners(count: int) -> tuple:
    return geometry.to_corners(boxes(count)), geometry.to_corners(boxes(30, 6))


def _batch(images: int) -> tuple:
    return *(np.stack([each] * images) for each in clustered(500)), 0.5


_TURN = np.array([[0.6, -0.8, 5], [0.8, 0.6, 9]])
WORK = [
    Work("Detector", "megapixels", 1, 4, detecting, "predict", yolo_detecting),
    Work("Detector.stream", "images", 1, 40, streaming),
    Work("Detections.draw", "boxes", 10, 1000, picturing("draw")),
    Work("Detections.crops", "boxes", 10, 1000, picturing("crops")),
    Work("Tracker, Tally", "objects in 20 frames", 20, 500, tracking),
    Work(
        "evaluate",
        "detections",
        1000,
        50_000,
        on(odtk.evaluate, scored),
        "hotcoco",
        lambda n, _: hotcoco_job(*scored(n)),
    ),
    Work("read_labels, COCO", "boxes", 100, 30_000, reading("coco"), "pycocotools", pycocotools),
    *(Work(f"read_labels, {name}", "boxes", 100, 20_000, reading(name.lower())) for name in ("CSV", "CVAT", "DOTA")),
    *(
        Work(f"write_labels, {name}", "boxes", 100, 20_000, writing(name.lower()))
        for name in ("COCO", "CSV", "CVAT", "DOTA", "YOLO")
    ),
    Work(
        "read_image",
        "megapixels",
        1,
        4,
        lambda n, place: partial(read_image, inputs.scene_file(place.folder, n)),
        "OpenCV",
        opencv_image,
    ),
    Work(
        "box_iou",
        "× 300 boxes",
        10,
        3000,
        on(odtk.box_iou, lambda n: (boxes(n), boxes(300, 6))),
        "powerboxes",
        powerboxes_iou,
    ),
    Work("paired_iou", "pairs", 10, 100_000, on(geometry.paired_iou, lambda n: (boxes(n), boxes(n, 6)))),
    Work("best_matches", "× 100 boxes", 270, 100_000, on(geometry.best_matches, lambda n: (anchors(n), boxes(100)))),
    Work("polygon_iou", "× 30 polygons", 10, 3000, on(geometry.polygon_iou, _corners)),
    Work("nms", "boxes", 100, 30_000, on(odtk.nms, lambda n: (*clustered(n), 0.5)), "powerboxes", powerboxes_nms),
    Work("nms_batch", "images of 500 boxes", 1, 50, on(geometry.nms_batch, _batch)),
    Work(
        "min_rectangle",
        "points",
        10,
        100_000,
        on(geometry.min_rectangle, lambda n: (boxes(n)[:, :2].copy(),)),
        "OpenCV",
        opencv_rectangle,
    ),
    Work("transform_boxes", "boxes", 10, 100_000, on(geometry.transform_boxes, lambda n: (boxes(n), _TURN))),
    of_boxes(geometry.from_corners, geometry.to_corners),
    of_boxes(geometry.from_opencv, geometry.to_opencv, 10_000),
    of_boxes(geometry.to_opencv, large=10_000),
    *map(of_boxes, (geometry.to_corners, geometry.wrap_angle, geometry.to_torchvision, geometry.from_torchvision)),
]
