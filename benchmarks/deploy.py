"""The figures of docs/deployment.md, for a model trained on SSDD.

    python -m benchmarks.deploy MODEL.pth SSDD [--only accuracy speed graph triton] [--keep FOLDER]
    python -m benchmarks.deploy MODEL.pth --engines

YOLO26n-obb's INT8 OpenVINO export needs nncf. With --keep, its exports are made once and reused.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import odtk
from benchmarks.latency import SIDE, mosaic
from benchmarks.peer import peer, peer_weights
from benchmarks.timing import duration, print_table, processor, seconds
from benchmarks.triton_server import ask, serving
from odtk.deploy import export
from odtk.detections import LabelSet
from odtk.formats import read_labels
from odtk.images import write_image
from odtk.inference.runtimes.onnx import import_onnxruntime, open_session
from odtk.metrics.scoring import average_precision
from odtk.scenes import car_park
from odtk.spec import SCORING_THRESHOLD

CLIENTS = 8
load_for_scoring = partial(odtk.Detector.load, score_threshold=SCORING_THRESHOLD)


def interleaved(works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Median seconds. They alternate, so that all meet the same machine."""
    rounds = [[seconds(work, budget=0.3) for work in works.values()] for _ in range(5)]
    return dict(zip(works, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def _split(data: Path, name: str) -> tuple[LabelSet, list[Path]]:
    labels = read_labels(data / f"{name}.json", images=data / "images")
    return labels, [data / "images" / each.file_name for each in labels.images]


def _int8(data: Path, folder: Path) -> dict[str, object]:
    """Options that calibrate on the training split alone."""
    (links := folder / "calibration").mkdir(exist_ok=True)
    for path in _split(data, "train")[1]:
        if not (links / path.name).exists():
            (links / path.name).symlink_to(path.resolve())
    return {"int8": True, "calibration_images": links}


def accuracy(model: Path, data: Path, folder: Path) -> None:
    truth, paths = _split(data, "test")

    def ap(detector: odtk.Detector) -> float:
        found = LabelSet.from_detections(truth.images, truth.categories, list(detector.stream(paths)))
        return average_precision(truth, found).ap

    whole, int8 = ap(load_for_scoring(model, device="cpu", full_precision=True)), _int8(data, folder)
    rows = [["Checkpoint, FP32", f"{whole:.4f}", ""]]
    for name, options, device in (
        ("ONNX, FP32", {}, "cpu"),
        ("ONNX, FP16", {"fp16": True}, "cpu"),
        ("ONNX, INT8", int8, "cpu"),
        ("ONNX, INT8, on OpenVINO", None, "openvino"),
        ("An engine's graph, FP16, on ONNX Runtime", {"to": "tensorrt"}, "cpu"),
        ("An engine's graph, INT8, on ONNX Runtime", {"to": "tensorrt", **int8}, "cpu"),
    ):
        if options is not None:
            export(model, folder / "accuracy.onnx", **options)
        result = ap(load_for_scoring(folder / "accuracy.onnx", device=device))
        rows.append([name, f"{result:.4f}", f"{whole - result:.4f}"])
    print_table(["SSDD test", "AP", "Lost"], rows)


def _yolo_exports(folder: Path, image: np.ndarray) -> dict[str, Path]:
    """Made only where they are missing. Its calibration would fetch a font, and OpenVINO's would report usage."""
    (folder / "Ultralytics").mkdir(exist_ok=True)
    (folder / "Ultralytics" / "Arial.ttf").touch()
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    sys.modules.setdefault("openvino_telemetry", None)
    write_image(folder / "yolo" / "images" / "0.png", image)
    (folder / "yolo" / "labels").mkdir(exist_ok=True)
    (folder / "yolo" / "labels" / "0.txt").write_text("0 0.1 0.1 0.2 0.1 0.2 0.2 0.1 0.2\n")
    data = folder / "yolo" / "data.yaml"
    data.write_text(json.dumps({"path": str(data.parent), "train": "images", "val": "images", "names": ["ship"]}))
    int8, paths = {"quantize": 8, "data": str(data)}, {}
    for name, ending, options in (
        ("ONNX Runtime, INT8", "_int8.onnx", {"format": "onnx", "simplify": False, **int8}),
        ("ONNX Runtime, FP32", ".onnx", {"format": "onnx", "simplify": False}),
        ("OpenVINO, floats", "_openvino_model", {"format": "openvino"}),
        ("OpenVINO, INT8", "_int8_openvino_model", {"format": "openvino", **int8}),
    ):
        paths[name] = folder / f"yolo26n-obb{ending}"
        if not paths[name].exists():
            peer(peer_weights(folder)).export(imgsz=SIDE, **options)
    return paths


def speed(model: Path, data: Path, folder: Path) -> None:
    image = mosaic(data / "images")
    theirs = {
        name: partial(peer(path).predict, image, imgsz=SIDE) for name, path in _yolo_exports(folder, image).items()
    }
    fp32 = export(model, folder / "fp32.onnx", size=SIDE).path
    int8 = export(model, folder / "int8.onnx", size=SIDE, calibration_batches=1, **_int8(data, folder)).path
    ours = {
        "ONNX Runtime, FP32": odtk.Detector.load(fp32, device="cpu", scaling="pixels"),
        "ONNX Runtime, INT8": odtk.Detector.load(int8, device="cpu", scaling="pixels"),
        "OpenVINO, floats": odtk.Detector.load(fp32, device="openvino", scaling="pixels"),
        "OpenVINO, INT8": odtk.Detector.load(int8, device="openvino", scaling="pixels"),
    }
    times = interleaved(
        {name: partial(each, image) for name, each in ours.items()} | {f"yolo {k}": v for k, v in theirs.items()}
    )
    pairs = {name: (times[name], times[f"yolo {name}"]) for name in ours}
    pairs["The fastest of each"] = tuple(map(min, zip(*pairs.values(), strict=True)))
    rows = [[name, duration(mine), duration(other), f"{other / mine:.1f}x"] for name, (mine, other) in pairs.items()]
    print_table(
        [f"{SIDE} x {SIDE}, {len(ours['ONNX Runtime, FP32'](image))} boxes", "odtk", "YOLO26n-obb", "Ratio"], rows
    )


def _halves(path: Path) -> tuple[bytes, bytes]:
    """The graph up to the network's maps, and from them on."""
    head, tail = onnx.load(path), onnx.load(path)
    first = next(index for index, node in enumerate(head.graph.node) if node.name.startswith("boxes/"))
    names = dict.fromkeys(
        name for node in head.graph.node[first:] for name in node.input if name.startswith("network/")
    )
    maps = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
    del head.graph.node[first:], head.graph.output[:], tail.graph.node[:first], tail.graph.input[:]
    head.graph.output.extend(maps)
    tail.graph.input.extend(maps)
    return head.SerializeToString(), tail.SerializeToString()


def _operators(head: bytes, image: np.ndarray, folder: Path) -> list[tuple[str, float]]:
    onnxruntime = import_onnxruntime()
    options, runs, totals = onnxruntime.SessionOptions(), 10, Counter()
    options.enable_profiling, options.profile_file_prefix, options.log_severity_level = True, str(folder / "profile"), 3
    session = onnxruntime.InferenceSession(head, options)
    for _ in range(runs + 2):
        session.run(None, {"pixels": image[None]})
    events = json.loads(Path(session.end_profiling()).read_text())
    warm = [each["ts"] for each in events if each["name"] == "model_run"][2]
    for each in (each for each in events if each["cat"] == "Node" and each["ts"] > warm):
        name = each["args"]["op_name"]
        if name == "Conv":
            _, depth, rows, _ = next(iter(each["args"]["input_type_shape"][1].values()))
            kind = (
                "first"
                if each["args"]["input_type_shape"][0]["float"][1] <= 3
                else "depthwise"
                if depth == 1
                else f"{rows}x{rows}"
            )
            name = f"Conv, {kind}"
        totals[name] += each["dur"] / runs / 1e6
    return totals.most_common(10)


def graph(model: Path, data: Path, folder: Path) -> None:
    path, typical, rows = export(model, folder / "fp32.onnx", size=SIDE).path, mosaic(data / "images"), []
    halves = _halves(path)
    whole, head, tail = (open_session(each, "cpu") for each in (path, *halves))
    specks = np.zeros_like(typical)
    specks[np.ix_(np.arange(SIDE) % 36 > 27, np.arange(SIDE) % 56 > 31)] = 255
    for name, image in (("Empty", np.zeros_like(typical)), ("Eight SSDD pictures", typical), ("Crowded", specks)):
        pixels = {"pixels": image[None]}
        maps = dict(zip((each.name for each in head.get_outputs()), head.run(None, pixels), strict=True))
        total, part = interleaved(
            {"whole": partial(whole.run, None, pixels), "tail": partial(tail.run, None, maps)}
        ).values()
        rows.append(
            [name, whole.run(["count"], pixels)[0].item(), duration(total), duration(part), f"{part / total:.1%}"]
        )
    print_table(["Scene", "Boxes", "Whole graph", "Decode and NMS", "Fraction"], rows)
    print()
    print_table(["Operator", "Time"], [[name, duration(each)] for name, each in _operators(halves[0], typical, folder)])


def triton(model: Path, data: Path, folder: Path) -> None:
    from tritonclient.grpc import InferenceServerClient

    paths, file = _split(data, "test")[1], export(model, folder / "ships.onnx").path
    local = odtk.Detector.load(file, device="cpu")
    with serving(export(file, folder / "models", to="triton", backend="python").path) as (http, grpc):
        client = InferenceServerClient(grpc)

        def files() -> None:
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(lambda path: ask(client, "ships", path.read_bytes()), paths))

        def stream(detector: odtk.Detector) -> Callable[[], object]:
            return lambda: list(detector.stream(paths))

        works = {
            "In process": stream(local),
            f"Image files from {CLIENTS} gRPC clients": files,
            "One Detector on an HTTP URL": stream(odtk.Detector.load(f"http://{http}")),
            "One Detector on a gRPC URL": stream(odtk.Detector.load(f"grpc://{grpc}")),
        }
        best = dict.fromkeys(works, 0.0)
        for name, work in [*works.items()] * 3:
            start = time.perf_counter()
            work()
            best[name] = max(best[name], len(paths) / (time.perf_counter() - start))
    rows = [[name, f"{rate:.0f}", f"{rate / best['In process']:.0%}"] for name, rate in best.items()]
    print_table(["SSDD test", "Images a second", "Fraction"], rows)


def engines(model: Path, folder: Path) -> None:
    """MODEL, then NVIDIA's table on rotated models with random weights. From host memory to host memory, batch 1."""
    import torch

    from benchmarks.retinanet import A100_MILLISECONDS, pictures, random_network, timed
    from odtk.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
    from odtk.models.optimize.fold import fold_layers

    print(torch.cuda.get_device_name())
    print("| Model | Eager PyTorch, FP32, no NMS | FP16 | INT8 | FP16 against eager |\n|---|---|---|---|---|")
    for name in [model.name, *A100_MILLISECONDS]:
        if name == model.name:
            path, network = model, load_checkpoint(model).network()
            pixels = car_park(np.random.default_rng(0), SIDE)[0][None]
        else:
            path, network, pixels = folder / "random.pth", random_network(name, rotated=True), pictures(1, 800)
            save_checkpoint(Checkpoint(network.spec, network.body.state_dict(), fold_layers(network.body)), path)
        write_image(folder / "picture.png", pixels[0])
        with torch.no_grad():
            eager = partial(lambda network, pixels: network(torch.from_numpy(pixels).cuda()), network.cuda(), pixels)
            times, threshold = [timed(eager)], eager().logits.flatten().topk(300).values[-1].sigmoid().item()
        options = {
            "size": pixels.shape[1:3],
            "dynamic_batch_opts": (1, 1, 1),
            "score_threshold": min(max(threshold, 0.05), 0.999),
        }
        for int8 in ({}, {"int8": True, "calibration_images": folder / "picture.png"}):
            engine = odtk.Detector.load(export(path, folder / "engine.plan", **options, **int8).path).runtime
            times.append(timed(partial(engine.outputs, pixels)))
        print(f"| {name} | {' | '.join(map(duration, times))} | {times[0] / times[1]:.1f}x |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, speed, graph, triton)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "data", type=Path, nargs="?", default=Path(os.environ.get("ODTK_DATA", "../shared/data"), "ssdd")
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--engines", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(arguments.keep or scratch).resolve()).mkdir(parents=True, exist_ok=True)
        if arguments.engines:
            return engines(arguments.model, folder)
        print(processor())
        for name in arguments.only:
            print(flush=True)
            parts[name](arguments.model, arguments.data, folder)


if __name__ == "__main__":
    main()
