"""`odtk infer`: from a folder of images to result files, on every device, in a way that can be stopped and resumed."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odtk._utils.atomic import claimed
from odtk.errors import OdtkError, option
from odtk.formats import align_detections
from odtk.inference.job.journal import delete_journal, journal_folder
from odtk.inference.job.outputs import (
    above,
    check_images_are_georeferenced,
    count_by_class,
    result_files,
    write_results,
)
from odtk.inference.job.settings import InferSettings
from odtk.inference.job.shard import InferJob, ShardResult, run_shard
from odtk.inference.job.worklist import Worklist, make_worklist, result_categories
from odtk.inference.runtimes.base import import_torch_for, runtime_kind
from odtk.labels import ImageInfo, LabelSet

if TYPE_CHECKING:
    from odtk._utils.distributed import World
    from odtk.metrics import Report

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InferResult:
    image_count: int  # of those that could be read
    threshold: float  # the least score in `counts`
    counts: Counter[str]  # the objects of each class
    file_thresholds: dict[Path, float]  # the least score in each result file
    scalings: Counter[str]  # how many images were scaled in each way, not counting those of an earlier run
    failures: list[str]  # a message for each image that could not be read
    report: "Report | None"  # if the label file has objects to score against


def infer(model: str, settings: InferSettings) -> InferResult | None:
    """Run the job. Under torchrun, only the main process writes the results and returns them."""
    files = result_files(model, settings)
    if settings.with_apex:
        _explain_apex(model)
    work = make_worklist(settings)
    if any(file.format.georeferenced for file in files):
        check_images_are_georeferenced(work.paths)
    truth = work.truth if work.truth is not None and len(work.truth) else None
    needs_low_scores = truth is not None or any(file.format.for_scoring for file in files)
    job = InferJob(model, settings, [each.file_name for each in work.images], work.paths, needs_low_scores)
    if _is_under_torchrun() and os.environ.get("RANK") != "0":
        _run_shards(job)
        return None

    with claimed(*settings.output):
        shards = _run_shards(job)
        thresholds, failures = shards[0].thresholds, [message for shard in shards for message in shard.failures]
        results = _merge_shards(work, shards)
        if not results.images:
            raise OdtkError(failures[0] if len(failures) == 1 else f"{settings.images}: no image could be used")
        file_thresholds = {file.path: file.threshold(thresholds) for file in files}
        for file in files:
            write_results(file, above(results, file_thresholds[file.path]), settings)
        if not failures:  # otherwise the journal lets the same command run only the images that failed
            delete_journal(journal_folder(settings.output[0]))
    scalings = sum((shard.scalings for shard in shards), Counter[str]())
    report = None if truth is None else _score(results, truth, settings)
    counts = count_by_class(above(results, thresholds.default), files, settings)
    return InferResult(len(results.images), thresholds.default, counts, file_thresholds, scalings, failures, report)


def _explain_apex(model: str) -> None:
    flag = option("with_apex", True)
    if runtime_kind(model) != "torch":
        raise OdtkError(f"{flag}: applies to checkpoints, and {model} is an exported model")
    logger.info(f"{flag}: using PyTorch's own mixed precision, which replaces Apex")


def _is_under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def _run_shards(job: InferJob) -> list[ShardResult]:
    """The result of every process. ONNX files and servers need no torch, unless torchrun started the job."""
    kind, device = runtime_kind(job.model), job.settings.device
    import_torch_for(job.model)
    if not _is_under_torchrun() and (kind in ("onnx", "triton") or len(job.paths) == 1):
        return [run_shard(job, device)]
    from odtk._utils.distributed import run_everywhere

    one_device_each = kind in ("torch", "tensorrt") or (device or "").startswith("cuda")
    return run_everywhere(partial(_run_and_gather, job, one_device_each), device if one_device_each else "cpu")


def _run_and_gather(job: InferJob, one_device_each: bool, world: "World") -> list[ShardResult]:
    device = job.settings.device
    if one_device_each and (device or world.device.type == "cuda"):
        device = str(world.device)
    return world.gather(run_shard(job, device, world.rank, world.size))


def _merge_shards(work: Worklist, shards: Sequence[ShardResult]) -> LabelSet:
    """All detections, with the ids of the label file if there is one."""
    done = sorted((each for shard in shards for each in shard.images), key=lambda each: each.position)
    listed, spec = [work.images[each.position] for each in done], shards[0].spec
    images = [ImageInfo(image.id, image.file_name, *each.size) for image, each in zip(listed, done, strict=True)]
    categories, category_of_class = result_categories(spec.categories, work.truth)
    results = LabelSet.from_detections(images, categories, [each.found for each in done])
    labels = np.array(category_of_class)[results.labels]
    return replace(results, labels=labels, rotated=spec.rotated, heading=spec.heading)


def _score(results: LabelSet, truth: LabelSet, settings: InferSettings) -> "Report":
    from odtk.metrics import score

    return score(truth, align_detections(replace(results, source=settings.output[0]), truth), heading=settings.heading)
