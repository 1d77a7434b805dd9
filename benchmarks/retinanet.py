"""RetinaNet's latency and training speed, on whatever device is there: python -m benchmarks.retinanet

Weights are random, so nothing is downloaded. The score threshold is set so that some hundred candidates reach NMS.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import duration, print_table, processor, seconds
from odtk._utils.device import default_device
from odtk._utils.distributed import World
from odtk.data.batch import Batch
from odtk.data.dataset import Dataset
from odtk.data.objects import Objects
from odtk.detections import Category
from odtk.formats import read_labels
from odtk.inference.runtimes.torch import TorchRuntime
from odtk.models.checkpoint import Checkpoint
from odtk.models.coder import Targets
from odtk.models.network import Network, build_body
from odtk.models.optimize.fold import fold_layers
from odtk.models.retinanet.anchors import AnchorCoder
from odtk.models.retinanet.matcher import match
from odtk.models.retinanet.nvidia_checkpoint import INPUT
from odtk.scenes import car_park, write_dataset
from odtk.spec import AnchorSpec, ModelSpec
from odtk.training import TrainingSettings
from odtk.training.recipe import Recipe, choose_recipe
from odtk.training.step import Learner

A100_MILLISECONDS = {  # as NVIDIA published them
    "ResNet18FPN": 9,
    "MobileNetV2FPN": 9,
    "ResNet34FPN": 10,
    "ResNet50FPN": 11,
    "ResNet101FPN": 13,
    "ResNet152FPN": 15,
}
CLASSES, CANDIDATES, BATCH = 80, 300, 2
DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"


def timed(work: Callable[[], object]) -> float:
    def finished() -> None:
        work()
        if ON_GPU:
            torch.cuda.synchronize()

    for _ in range(4 * ON_GPU):  # until kernels are chosen and graphs recorded
        finished()
    return seconds(finished, budget=0.3)


def pictures(count: int, short_side: int) -> np.ndarray:
    """Noise in the padded shape of 4:3 photographs."""
    shape = count, INPUT.padded(short_side), INPUT.padded(short_side * 4 / 3), 3
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@torch.no_grad()
def random_network(backbone: str, rotated: bool) -> Network:
    """Scaled so that, as in a trained one, activations neither vanish nor overflow and scores differ."""
    torch.manual_seed(0)
    categories = tuple(Category(number, str(number)) for number in range(CLASSES))
    spec = ModelSpec("retinanet", (backbone,), categories, INPUT, rotated, anchors=AnchorSpec())
    network = Network(spec, build_body(spec))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    network.body.cls_head[8].weight /= network(torch.from_numpy(pictures(2, 96))).logits.std()
    return network.eval()


@torch.inference_mode()
def latency(network: Network, pixels: np.ndarray) -> tuple[float, float, int]:
    """Seconds from pixels in host memory to boxes, those of them that follow the network, and the candidates."""
    runtime = TorchRuntime(Checkpoint(network.spec, network.body.state_dict(), fold_layers(network.body)))
    outputs = runtime.outputs(torch.from_numpy(pixels).to(DEVICE))
    min_logit = outputs.logits.flatten().topk(CANDIDATES).values[-1].double()
    threshold, min_logit = min_logit.sigmoid().item(), min_logit.item()
    whole, candidates = timed(lambda: runtime(pixels, threshold)), int((outputs.logits > min_logit).sum())
    if not ON_GPU:
        return whole, timed(lambda: runtime.postprocess(outputs, min_logit)), candidates
    from odtk.inference.runtimes.cuda_graph import fixed_shape_rows

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fixed_shape_rows(outputs, runtime.network, min_logit)
    return whole, timed(graph.replay), candidates


def latency_row(backbone: str, short_side: int) -> list[object]:
    (axis_aligned, _, _), (rotated, after, candidates) = (
        latency(random_network(backbone, each), pictures(1, short_side)) for each in (False, True)
    )
    ratio = f"{after / rotated:.1%}"
    return [backbone, duration(axis_aligned), duration(rotated), ratio, candidates, f"{A100_MILLISECONDS[backbone]} ms"]


def random_batch(short_side: int, objects: int) -> Batch:
    rng, count = np.random.default_rng(0), BATCH * objects
    centres, sides = rng.random((count, 2)) * short_side, np.exp(rng.uniform(2.5, 5.5, (count, 2)))
    boxes = np.column_stack([centres, sides, rng.uniform(-3, 3, count)]).astype(np.float32)
    labels, samples = rng.integers(CLASSES, size=count), np.arange(count) // objects
    transforms = np.tile(np.eye(2, dtype=np.float32), (count, 1, 1))
    pixels = torch.from_numpy(pictures(BATCH, short_side))
    return Batch(
        pixels.pin_memory() if ON_GPU else pixels, Objects(boxes, labels, np.zeros(count, bool), samples, transforms)
    )


def default_recipe(spec: ModelSpec) -> Recipe:
    with tempfile.TemporaryDirectory() as folder:
        labels = write_dataset(folder, car_park, 1, seed=0)
        dataset = Dataset.locate(read_labels(labels), Path(folder, "images"))
        return choose_recipe(TrainingSettings(annotations=labels), spec, dataset, DEVICE, 1)


def training_row(backbone: str, short_side: int, objects: int) -> list[object]:
    network, batch = random_network(backbone, rotated=True), random_batch(short_side, objects)
    recipe = default_recipe(network.spec)

    def step_seconds(full_precision: bool) -> float:
        learner = Learner(network, recipe, World(DEVICE), full_precision)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=not full_precision):
            return timed(lambda: learner.step(batch, 1e-5, 0))

    mixed, full = step_seconds(False), step_seconds(True)
    coder, truth = AnchorCoder(network.spec), batch.objects
    anchors = coder.priors(tuple((batch.pixels.shape[1] >> n, batch.pixels.shape[2] >> n) for n in range(3, 8)), DEVICE)
    targets = Targets(*(torch.from_numpy(each).to(DEVICE) for each in (truth.boxes, truth.labels, truth.samples)))
    matching = timed(lambda: match(anchors, coder.first_cell, targets, BATCH, coder.anchors.ious))
    return [objects, duration(mixed), duration(full), f"{full / mixed:.1f}x", f"{matching / mixed:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", nargs="+", choices=A100_MILLISECONDS, default=list(A100_MILLISECONDS))
    parser.add_argument("--resize", type=int, default=800)
    parser.add_argument("--objects", type=int, nargs="+", default=[10, 100], help="in each training image")
    given = parser.parse_args()
    height, width = pictures(1, given.resize).shape[1:3]
    print(f"{torch.cuda.get_device_name() if ON_GPU else processor()}; {width} x {height}, {CLASSES} classes\n")
    header = [
        "Batch 1, with NMS",
        "Axis-aligned",
        "Rotated",
        "Its decode and NMS",
        "Candidates",
        "NVIDIA, A100, 800 px",
    ]
    print_table(header, [latency_row(name, given.resize) for name in given.backbone])
    trained = "ResNet50FPN" if "ResNet50FPN" in given.backbone else given.backbone[0]
    print(f"\nA training step of rotated {trained}, batch {BATCH}\n", flush=True)
    header = ["Objects an image", "Mixed precision", "Full precision", "Speed-up", "Anchor matching"]
    print_table(header, [training_row(trained, given.resize, objects) for objects in given.objects])


if __name__ == "__main__":
    main()
