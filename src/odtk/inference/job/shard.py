"""One process's shard of a job: its images through the detector, into the journal and the pictures."""

import logging
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from odtk._utils.atomic import PathLike
from odtk._utils.console import progress_bar
from odtk._utils.prefetch import prefetch
from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.images import Image, Window, image_size
from odtk.inference.detector import Detector
from odtk.inference.job.dali_decoding import decode_with_dali
from odtk.inference.job.journal import Journal, file_stamp, journal_folder
from odtk.inference.job.outputs import Thresholds
from odtk.inference.job.pictures import PictureWriter
from odtk.inference.job.settings import InferSettings
from odtk.spec import SCORING_THRESHOLD, ModelSpec, Size

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_PROGRESS_LINES = 30
_PIXELS_WAITING_TO_BE_DRAWN = 1 << 22  # at most
_MIN_PIXELS_A_PICTURE = 1 << 18  # what a tiny image counts for against that limit


@dataclass(frozen=True)
class InferJob:
    """What every process needs to know of a job."""

    model: str
    settings: InferSettings
    names: Sequence[str]
    paths: Sequence[Path]
    needs_low_scores: bool  # some output is meant for scoring


class ImageResult(NamedTuple):
    position: int  # among the images of the whole job
    found: Detections
    size: Size


@dataclass
class ShardResult:
    spec: ModelSpec
    thresholds: Thresholds
    images: list[ImageResult] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # a message for each image that could not be read
    scalings: Counter[str] = field(default_factory=Counter)  # as `Detector.scalings`


def run_shard(job: InferJob, device: str | None, rank: int = 0, world_size: int = 1) -> ShardResult:
    """Run every `world_size`-th image from `rank` on, except for those that the journal already holds."""
    detector, thresholds = _load_detector(job, device, world_size)
    journal = Journal(journal_folder(job.settings.output[0]), _job_stamp(job, detector), rank)
    shard, positions, waiting = ShardResult(detector.spec, thresholds), range(rank, len(job.paths), world_size), []
    for position in positions:
        if (found := journal.get(job.paths[position])) is None:
            waiting.append(position)
        else:
            shard.images.append(ImageResult(position, found, image_size(job.paths[position])))
    if shard.images:
        logger.info(f"Resuming: {len(shard.images):,} of {len(positions):,} images were done before")

    results = _detect(job, detector, device, waiting, shard.failures)
    if job.settings.draw or job.settings.crops:
        results = _save_pictures(job, results, thresholds.default)
    with progress_bar(rank == 0) as bar:
        progress = _ShardProgress(bar, shard, len(positions), len(job.paths), is_shown=rank == 0)
        detector.tile_log = _TileLog(journal, progress)
        for result in results:
            journal.add(job.paths[result.position], result.found)
            shard.images.append(result)
            progress.show()
    shard.scalings.update(detector.scalings)
    return shard


def _load_detector(job: InferJob, device: str | None, world_size: int) -> tuple[Detector, Thresholds]:
    """The detector, set to the lowest threshold that any output needs."""
    settings, batch = job.settings, job.settings.batch
    detector = Detector.load(
        job.model,
        device=device,
        full_precision=settings.full_precision,
        score_threshold=settings.score_threshold,
        scaling=settings.scaling,
        resize=settings.resize,
        max_size=settings.max_size,
        batch=batch if batch is None or batch < 1 else max(batch // world_size, 1),
    )
    if settings.rotated_bbox and not detector.spec.rotated:
        flag = option("rotated_bbox", True)
        raise OdtkError(f"{flag}: {job.model} finds axis-aligned boxes only; train a model with {flag}")
    default = detector.score_threshold
    if settings.score_threshold is None and job.needs_low_scores:
        lowest = detector.runtime.min_score_threshold
        detector.score_threshold = min(max(SCORING_THRESHOLD, lowest), default)
        if round(lowest, 6) > SCORING_THRESHOLD:
            logger.warning(
                f"{job.model} was exported to keep scores from {lowest:.2f} up, so AP will be lower than the model's"
            )
    return detector, Thresholds(default, detector.score_threshold)


def _job_stamp(job: InferJob, detector: Detector) -> str:
    """A checksum of all that decides an image's result and its pictures, apart from the image itself."""
    settings = job.settings
    model = job.model, file_stamp(job.model), getattr(detector.runtime, "fingerprint", "")
    scaling = settings.scaling, settings.resize, settings.max_size
    precision = settings.full_precision, settings.with_dali
    outputs = detector.score_threshold, settings.score_threshold, settings.draw, settings.crops
    return f"{zlib.crc32(os.fsencode(repr((model, scaling, precision, outputs)))):08x}"


def _detect(
    job: InferJob, detector: Detector, device: str | None, positions: Sequence[int], failures: list[str]
) -> Iterator[ImageResult]:
    """The result of each image that can be read. Each of the others adds a message to `failures`."""
    paths = [job.paths[position] for position in positions]
    images: Iterable[Image] = decode_with_dali(paths, detector.spec.input, device) if job.settings.with_dali else paths
    errors: list[OdtkError] = []
    for position, path, found in zip(positions, paths, detector.stream(images, errors.append), strict=True):
        if not errors:
            yield ImageResult(position, replace(found, source=None), image_size(path))
            continue
        failures.append(str(errors.pop()))
        if len(job.paths) > 1:  # otherwise it is the job's one error
            logger.warning(f"odtk: skipped {failures[-1]}")


def _save_pictures(job: InferJob, results: Iterable[ImageResult], threshold: float) -> Iterator[ImageResult]:
    """The same results, each once its picture and crops have been saved, which happens in threads."""
    writer = PictureWriter(job.names, job.paths, job.settings.draw, job.settings.crops)

    def save(result: ImageResult) -> ImageResult:
        writer.save(result.position, result.found[result.found.scores >= threshold])
        return result

    tasks = ((partial(save, result), max(result.size.area, _MIN_PIXELS_A_PICTURE)) for result in results)
    return prefetch(tasks, _PIXELS_WAITING_TO_BE_DRAWN)


class _ShardProgress:
    """A bar on a terminal, and otherwise a line now and then. The first shard stands for the whole job."""

    def __init__(self, bar: "Progress", shard: ShardResult, shard_size: int, job_size: int, is_shown: bool) -> None:
        self._bar, self._shard, self._shard_size, self._job_size = bar, shard, shard_size, job_size
        self._task = bar.add_task(f"{job_size:,} images", total=shard_size, completed=len(shard.images))
        self._logs_lines, self._last_line = is_shown and bar.disable, monotonic()

    def show(self, fraction_of_image: float = 0) -> None:
        completed = len(self._shard.images) + len(self._shard.failures) + min(fraction_of_image, 0.99)
        self._bar.update(self._task, completed=completed)
        if self._logs_lines and monotonic() > self._last_line + _SECONDS_BETWEEN_PROGRESS_LINES:
            self._last_line = monotonic()
            logger.info(f"{completed / self._shard_size:.0%} of {self._job_size:,} image(s) done")


@dataclass
class _TileLog:
    """Lets the detector save and resume a large scene tile by tile."""

    journal: Journal
    progress: _ShardProgress

    def recall(self, image: PathLike, tile: Window) -> Detections | None:
        return self.journal.get(image, tile)

    def record(self, image: PathLike, tile: Window, found: Detections, fraction_done: float) -> None:
        self.journal.add(image, found, tile)
        self.progress.show(fraction_done)
