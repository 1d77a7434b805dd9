"""`odtk infer`: a folder of images to result files, over every device, in a way that can be stopped and resumed."""

import logging
import os
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odtk._utils.atomic import claimed
from odtk.detections import ImageInfo, LabelSet
from odtk.errors import OdtkError, require
from odtk.formats import check_output, geojson, read_labels, write_labels
from odtk.formats.earlier import holds_only_results
from odtk.formats.results import joined
from odtk.images import image_size
from odtk.inference.job import journal, worklist
from odtk.inference.job.settings import InferSettings
from odtk.inference.job.shard import Share, run_share
from odtk.inference.runtimes.base import import_torch_for, runtime_kind

if TYPE_CHECKING:
    from odtk._utils.distributed import World
    from odtk.metrics import Report


logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InferResult:
    results: LabelSet  # of the images that could be read
    threshold: float  # the least score in pictures, crops and counts
    failures: list[str]  # a message for each image that could not be read
    report: "Report | None"  # where the label file has objects to score against


def infer(model: str, settings: InferSettings) -> InferResult | None:
    """Run the job. Under torchrun, only the first process writes and returns the outcome."""
    leads = int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK") == "0"
    formats = _formats(model, settings)
    if settings.with_apex:
        if runtime_kind(model) != "torch":
            raise OdtkError(f"--with-apex: applies to checkpoints, and {model} is an exported model")
        logger.info("--with-apex: using PyTorch's own mixed precision, which replaces Apex")
    if settings.annotations is None:
        work = worklist.from_folder(settings.images, [each for each in (settings.draw, settings.crops) if each])
    else:
        truth = read_labels(
            settings.annotations,
            settings.images,
            box_form=settings.box_form,
            rotated_bbox=settings.rotated_bbox,
            split="val",
        )
        work = worklist.from_labels(truth, settings.images)
    if "geojson" in formats:
        _check_georeferenced(work.paths)
    with claimed(*settings.output) if leads else nullcontext():
        shares = _everywhere(model, settings, work)
        if not leads:
            return None
        failures = [message for share in shares for message in share.failures]
        results = _results(work, shares)
        if not results.images:
            raise OdtkError(failures[0] if len(failures) == 1 else f"{settings.images}: no image could be used")
        for output, name in zip(settings.output, formats, strict=True):
            write_labels(results, output, name, overwrite=True, images=settings.images)
        if not failures:  # otherwise the same command tries only those images again
            journal.discard(journal.folder_for(settings.output[0]))
    return InferResult(results, shares[0].threshold, failures, _report(results, work.truth, settings))


def _formats(model: str, settings: InferSettings) -> list[str]:
    """The format of each output, once it is known that it can be written and would replace no input."""
    if not settings.output:
        raise OdtkError("--output: needs a file name")
    inputs = [Path(model), settings.images, *([settings.annotations] if settings.annotations else [])]
    for output in settings.output:
        for each in inputs:
            if each.exists() and output.exists() and each.samefile(output):
                raise OdtkError(f"--output {output}: is an input of this job, and would be overwritten")
    for flag, folder in (("--draw", settings.draw), ("--crops", settings.crops)):
        if folder is not None and folder.is_file():
            raise OdtkError(f"{flag} {folder}: is a file, not a folder")
    names = [check_output(output, settings.to, overwrite=True) for output in settings.output]
    for output, name in zip(settings.output, names, strict=True):
        if not settings.overwrite and not holds_only_results(output, name):
            check_output(output, name)  # what is there may be somebody's labels
    return names


def _check_georeferenced(paths: Sequence[Path]) -> None:
    """Refuse before the work what GeoJSON would refuse after it."""
    require("rasterio", "geo")
    for path in paths:
        try:
            image_size(path)
        except OdtkError:  # an unreadable image is reported in its turn
            continue
        geojson.grid_of(path)


def _everywhere(model: str, settings: InferSettings, work: worklist.Worklist) -> list[Share]:
    """Every process's share. ONNX files and servers need no torch, unless torchrun started the job."""
    kind, launched = runtime_kind(model), int(os.environ.get("WORLD_SIZE", 1)) > 1
    decisive = replace(settings, images=Path(), output=(), to=None, annotations=None, batch=None, device=None)
    stamp = f"{zlib.crc32(os.fsencode(f'{model} {journal.file_stamp(model)} {decisive}')):08x}"
    run = partial(run_share, model, settings, [each.file_name for each in work.images], work.paths, stamp)
    import_torch_for(model)
    if not launched and (kind in ("onnx", "triton") or len(work.paths) == 1):
        return [run(settings.device, 0, 1)]
    from odtk._utils.distributed import run_everywhere

    placed = kind in ("torch", "tensorrt") or (settings.device or "").startswith("cuda")
    return run_everywhere(partial(_in_world, run, placed, settings.device), settings.device if placed else "cpu")


def _in_world(run: partial[Share], placed: bool, device: str | None, world: "World") -> list[Share]:
    """`placed` says that each process runs on the device that the world gives it."""
    own = str(world.device) if placed and (device or world.device.type == "cuda") else device
    return world.gather(run(own, world.rank, world.size))


def _results(work: worklist.Worklist, shares: Sequence[Share]) -> LabelSet:
    done = {index: each for share in shares for index, each in share.done.items()}
    order, spec = sorted(done), shares[0].spec
    images = [ImageInfo(work.images[each].id, work.images[each].file_name, *done[each].size) for each in order]
    categories, classes = worklist.result_categories(spec.categories, work.truth)
    results = LabelSet.from_detections(images, categories, [done[each].found for each in order])
    return replace(results, labels=np.array(classes)[results.labels], rotated=spec.rotated, heading=spec.heading)


def _report(results: LabelSet, truth: LabelSet | None, settings: InferSettings) -> "Report | None":
    if truth is None or not len(truth):
        return None
    from odtk.metrics import score

    return score(truth, joined(replace(results, source=settings.output[0]), truth), heading=settings.heading)
