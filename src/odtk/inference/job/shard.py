"""One process's part of a job: its images through the detector, into the journal and the pictures."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from odtk._utils.atomic import PathLike
from odtk._utils.console import progress_bar
from odtk._utils.prefetch import prefetch
from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.images import image_size
from odtk.images.windows import Image
from odtk.inference.detector import Detector
from odtk.inference.job.journal import Journal, folder_for
from odtk.inference.job.settings import InferSettings
from odtk.inference.pictures import Album
from odtk.inference.tiling import Window
from odtk.spec import SCORING_THRESHOLD, ModelSpec

logger = logging.getLogger(__name__)

_DALI_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp")
_SECONDS_A_NOTE = 30
_PICTURE_PIXELS = 1 << 22  # how many may be waiting to be drawn


class Done(NamedTuple):
    found: Detections
    size: tuple[int, int]


@dataclass
class Share:
    spec: ModelSpec
    threshold: float  # the least score in pictures, crops and counts
    done: dict[int, Done] = field(default_factory=dict)  # by the image's place in the whole job
    failures: list[str] = field(default_factory=list)


@dataclass
class _Tiles:
    """The detector's `TileLog`."""

    journal: Journal
    show: Callable[[float], None]

    def recall(self, image: PathLike, tile: Window) -> Detections | None:
        return self.journal.get(image, tile)

    def record(self, image: PathLike, tile: Window, found: Detections, share_done: float) -> None:
        self.journal.add(image, found, tile)
        self.show(share_done)


def _load(model: str, settings: InferSettings, device: str | None, processes: int) -> Detector:
    batch = settings.batch
    detector = Detector.load(
        model,
        device=device,
        full_precision=settings.full_precision,
        score_threshold=SCORING_THRESHOLD if settings.score_threshold is None else settings.score_threshold,
        resize=settings.resize,
        max_size=settings.max_size,
        batch=batch if batch is None or batch < 1 else max(batch // processes, 1),
    )
    if settings.rotated_bbox and not detector.spec.rotated:
        raise OdtkError(f"--rotated-bbox: {model} finds upright boxes only; train one with --rotated-bbox")
    return detector


def _through_dali(paths: Sequence[Path], spec: ModelSpec, device: str | None) -> Iterator[Image]:
    """Each image's pixels. A damaged file stops DALI, so the detector gets the path to report, and DALI starts anew."""
    from odtk._utils.distributed import parse_device
    from odtk.data.dali import check_dali, dali_images

    check_dali(spec.input)
    if others := [each for each in paths if each.suffix.lower() not in _DALI_SUFFIXES]:
        raise OdtkError(f"--with-dali: reads JPEG, PNG, BMP and WebP only, not {others[0]}")
    done = 0
    while done < len(paths):
        try:
            for pixels in dali_images(paths[done:], parse_device(device)):
                yield pixels
                done += 1
        except OdtkError as error:
            if not str(error).startswith(tuple(map(str, paths[done : done + 16]))):  # DALI reads a few files ahead
                raise
            yield paths[done]
            done += 1


def run_share(
    model: str,
    settings: InferSettings,
    names: Sequence[str],
    paths: Sequence[Path],
    stamp: str,
    device: str | None,
    rank: int,
    processes: int,
) -> Share:
    """Run every `processes`-th image from `rank` on, but for those that the journal already holds."""
    detector = _load(model, settings, device, processes)
    given = settings.score_threshold
    share = Share(detector.spec, detector.spec.score_threshold if given is None else given)
    journal = Journal(folder_for(settings.output[0]), stamp, rank)
    album = Album(names, settings.draw, settings.crops, share.threshold) if settings.draw or settings.crops else None
    mine, waiting = range(rank, len(paths), processes), []
    for index in mine:
        if (found := journal.get(paths[index])) is None:
            waiting.append(index)
        else:
            share.done[index] = Done(found, image_size(paths[index]))
    if share.done:
        logger.info(f"Resuming: {len(share.done):,} of {len(mine):,} images were done before")

    def fail(error: OdtkError) -> None:
        share.failures.append(str(error))
        if len(paths) > 1:
            logger.info(f"odtk: skipped {error}")

    def readable() -> Iterator[tuple[int, Done]]:
        images: Iterator[Image] = (paths[index] for index in waiting)
        if settings.with_dali:
            images = _through_dali([paths[index] for index in waiting], detector.spec, device)
        failed = 0
        for index, found in zip(waiting, detector.stream(images, fail), strict=True):
            if len(share.failures) == failed:
                yield index, Done(replace(found, source=None), image_size(paths[index]))
            failed = len(share.failures)

    def saved(album: Album, index: int, done: Done) -> tuple[int, Done]:
        album.save(index, paths[index], done.found)
        return index, done

    results = readable()
    if album is not None:
        jobs = (
            (partial(saved, album, index, done), max(done.size[0] * done.size[1], 1 << 18)) for index, done in results
        )
        results = prefetch(jobs, _PICTURE_PIXELS)
    with progress_bar(rank == 0) as bar:
        task = bar.add_task(f"{len(paths):,} images", total=len(mine), completed=len(share.done))

        last_note = monotonic()

        def show(part: float = 0) -> None:
            nonlocal last_note
            completed = len(share.done) + len(share.failures) + part * 0.99
            bar.update(task, completed=completed)
            if bar.disable and rank == 0 and monotonic() > last_note + _SECONDS_A_NOTE:  # a log file shows no bar
                last_note = monotonic()
                logger.info(f"{completed / len(mine):.0%} of {len(paths):,} image(s) done")

        detector.tile_log = _Tiles(journal, show)
        for index, done in results:
            journal.add(paths[index], done.found)
            share.done[index] = done
            show()
    return share
