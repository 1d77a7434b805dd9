"""The flags of `odtk infer`. This module imports nothing heavy, since `odtk --help` reads it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class InferSettings:
    images: Path = Path()
    """An image, or a folder that is searched with its subfolders."""
    annotations: Path | None = None
    """Labels: run on the images that they list, use their ids, and print the scores."""
    output: tuple[Path, ...] = (Path("detections.json"),)
    """One or more result files: .json (NVIDIA's format), .geojson, .gpkg, .shp, .csv, .xml (CVAT) or .yaml (YOLO)."""
    to: str | None = None
    """The results' format, where the suffix does not tell, such as dota or dota-task1."""
    overwrite: bool = False
    """Replace an existing output that is not recognised as odtk's earlier results."""
    draw: Path | None = None
    """A folder for pictures with the boxes drawn."""
    crops: Path | None = None
    """A folder for each object, cut out and rotated to be axis-aligned."""
    score_threshold: float | None = None
    """The least score to keep. By default the model's own, but 0.05 in files meant for scoring (COCO, dota-task1)."""
    batch: int | None = None
    """Images or tiles in one pass, counted over all devices. By default, whatever is fastest."""
    scaling: Literal["auto", "fit", "pixels", "training"] = "auto"
    """For images unlike the training images in size: fit resizes them to that size, pixels keeps the training scale."""
    resize: int | None = None
    """Scale each image to this short side, rather than as in training."""
    max_size: int | None = None
    """Scale each image down if its long side would be more than this."""
    device: str | None = None
    """cpu, cuda, cuda:N or, for an ONNX file, openvino. By default every local GPU, or else the CPU."""
    full_precision: bool = False
    """Compute in float32 only."""
    with_dali: bool = False
    """Decode the images with NVIDIA DALI."""
    with_apex: bool = False
    """For NVIDIA's scripts: PyTorch's own mixed precision takes the place of Apex."""
    rotated_bbox: bool = False
    """Insist on a rotated model, and fit rotated boxes to the outlines of four-number labels."""
    box_form: str | None = None
    """What a five-number bbox in the labels means, as for odtk evaluate."""
    heading: bool = False
    """Also score the way each object faces, over 360 degrees."""
