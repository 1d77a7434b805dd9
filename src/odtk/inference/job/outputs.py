"""The result files of a job: checked before the work, and written after it, each from its own score threshold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from odtk.errors import OdtkError, option, require
from odtk.formats import (
    Destination,
    Format,
    check_georeferenced,
    check_output,
    holds_only_results,
    output_format,
    to_table,
    write_labels,
)
from odtk.images import UnreadableImage, image_size
from odtk.inference.job.settings import InferSettings
from odtk.labels import LabelSet


class Thresholds(NamedTuple):
    """The least score to keep. Both are the user's `score_threshold`, if one is given."""

    default: float  # the model's own: for counts, pictures, maps and pre-labels
    scoring: float  # lower, because AP needs the doubtful boxes too


@dataclass(frozen=True)
class ResultFile:
    path: Path
    format: Format

    def threshold(self, thresholds: Thresholds) -> float:
        return thresholds.scoring if self.format.for_scoring else thresholds.default


def result_files(model: str, settings: InferSettings) -> list[ResultFile]:
    """The job's outputs, once it is known that each can be written and would replace nothing of the user's."""
    if not settings.output:
        raise OdtkError(f"{option('output')}: needs a file name")
    for name, folder in (("draw", settings.draw), ("crops", settings.crops)):
        if folder is not None and folder.is_file():
            raise OdtkError(f"{option(name, folder)}: is a file, not a folder")
    inputs = [each for each in (Path(model), settings.images, settings.annotations) if each and each.exists()]
    for path in settings.output:
        if path.exists() and any(map(path.samefile, inputs)):
            raise OdtkError(f"{option('output', path)}: is an input of this job, and would be overwritten")
    files = [ResultFile(path, output_format(path, settings.to)) for path in dict.fromkeys(settings.output)]
    for file in files:
        check_output(file.path, file.format.name, overwrite=_may_replace(file, settings))
    return files


def _may_replace(file: ResultFile, settings: InferSettings) -> bool:
    return settings.overwrite or holds_only_results(file.path, file.format.name)


def check_images_are_georeferenced(paths: Sequence[Path]) -> None:
    """Refuse before the work what a map format would refuse after it."""
    require("rasterio", "geo")
    for path in paths:
        try:
            image_size(path)
        except UnreadableImage:  # which is reported in its turn
            continue
        check_georeferenced(path)


def above(results: LabelSet, threshold: float) -> LabelSet:
    assert results.scores is not None
    return results.select(results.scores >= threshold)


def count_by_class(results: LabelSet, files: Sequence[ResultFile], settings: InferSettings) -> Counter[str]:
    """How many objects of each class there are. On a map, one that overlapping images both show counts once."""
    maps = [file for file in files if file.format.georeferenced]
    if maps and len(results.images) > 1:
        return Counter(to_table(results, Destination(maps[0].path, settings.images), lon_lat=True).columns["class"])
    return Counter(results.categories[label].name for label in results.labels.tolist())


def write_results(file: ResultFile, results: LabelSet, settings: InferSettings) -> None:
    overwrite = _may_replace(file, settings)  # asked again, since a job may run for hours
    write_labels(results, file.path, file.format.name, overwrite=overwrite, images=settings.images)
