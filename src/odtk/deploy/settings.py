"""The options of `odtk export` and `odtk.export`. Imports nothing heavy, since `--help` reads it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    to: Literal["onnx", "tensorrt", "triton", "deepstream"] | None = None
    """What to write, where OUT's suffix does not say. With tensorrt and .onnx: the graph that trtexec builds from."""
    size: list[int] | None = None
    """The input's [height] width. It does not change the scale: small images are padded, large ones tiled."""
    full_precision: bool = False
    """FP32, which is the default except for TensorRT and DeepStream."""
    fp16: bool = False
    """Run the network in FP16. Decoding and NMS stay FP32."""
    int8: bool = False
    """Run the network in INT8. Needs --calibration-images or --calibration-table."""
    calibration_images: Path | None = None
    """A folder of typical images, to measure INT8's ranges on."""
    calibration_batches: int = 2
    """How many batches of them to use, each of the largest size in --dynamic-batch-opts."""
    calibration_table: Path | None = None
    """A file for the ranges: written with --calibration-images, and reused without."""
    dynamic_batch_opts: tuple[int, int, int] = (1, 8, 16)
    """An engine's smallest, usual and largest batch. Triton takes up to the largest, and DeepStream the smallest."""
    score_threshold: float | None = None
    """The lowest score that the export can report (0.05)."""
    max_objects: int | None = None
    """The most boxes that the outputs hold for one image (1000)."""
    backend: str | None = None
    """With --to triton: onnxruntime (the default), tensorrt (the default for an engine) or python."""
    name: str | None = None
    """With --to triton or deepstream: the model's name, if not its file's."""
    images: Path | None = None
    """Images on which to compare the export with the checkpoint, if not the calibration's or a generated one."""
    rotated_bbox: bool = False
    """Refuse a model whose boxes are axis-aligned. The checkpoint says which kind it has."""
    overwrite: bool = False
    """Replace files that odtk export did not write."""
    verbose: bool = False
    """Show TensorRT's log."""
