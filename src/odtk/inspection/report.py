"""The result of an inspection, as text and as files."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.images.codecs import encode_image
from odtk.inspection import output
from odtk.inspection.contact_sheet import contact_sheet
from odtk.inspection.image_files import ImageFile
from odtk.inspection.plots import plots_png
from odtk.inspection.problems import Problem
from odtk.labels import LabelSet
from odtk.metrics.text_table import format_table

_PROBLEMS_SHOWN = 10  # of each kind, in the summary


def _class_table(labels: LabelSet) -> str:
    table: list[tuple[str, ...]] = [("class", "id", "objects", "images", "ignored", "crowd", "median size")]
    order = np.argsort(labels.labels, kind="stable")
    rows_by_class = np.split(order, np.searchsorted(labels.labels[order], np.arange(1, len(labels.categories))))
    for category, rows in zip(labels.categories, rows_by_class, strict=False):
        counts = (
            len(rows),
            len(np.unique(labels.image_index[rows])),
            labels.ignore[rows].sum(),
            labels.crowd[rows].sum(),
        )
        size = "-"
        if len(rows):
            short, long = np.median(np.sort(labels.boxes[rows, 2:4]), 0)
            size = f"{long:.0f} x {short:.0f}"
        table.append((category.name, str(category.id), *(f"{count:,}" for count in counts), size))
    return format_table(table)


@dataclass(frozen=True)
class InspectedSplit:
    """The training set or the validation set."""

    format: str
    labels: LabelSet  # without the boxes that are unusable
    files: list[ImageFile]  # one for each of `labels.images`
    problems: list[Problem]

    def summary(self) -> str:
        labels = self.labels
        kind = "boxes with a heading" if labels.heading else "rotated boxes" if labels.rotated else "axis-aligned boxes"
        lines = [f"{labels.source}: {self.format}, {len(labels):,} {kind} in {len(labels.images):,} images"]
        if sizes := sorted((each.size for each in self.files if not each.fault), key=lambda size: size.area):
            size_range = " to ".join(dict.fromkeys(f"{size.width} x {size.height}" for size in (sizes[0], sizes[-1])))
            formats = ", ".join(sorted({str(each.pixel_format) for each in self.files if each.pixel_format}))
            empty = len(labels.images) - len(np.unique(labels.image_index))
            lines.append(f"images: {size_range} pixels; {formats or 'not decoded'}; {empty:,} without objects")
        return "\n".join([*lines, "", _class_table(labels), ""])


@dataclass(frozen=True)
class Inspection:
    """What `inspect` returns."""

    splits: list[InspectedSplit]  # the training set, and then any validation set
    problems: list[Problem]

    def summary(self) -> str:
        """Counts by class, and the first problems of each kind."""
        lines = [split.summary() for split in self.splits]
        groups = defaultdict(list)
        for problem in self.problems:
            groups[problem.kind, problem.fatal].append(problem)
        for (kind, fatal), problems in groups.items():
            lines.append(f"{'error' if fatal else 'warning'}: {kind} ({len(problems):,})")
            lines += [f"  {each.place}: {each.detail}" for each in problems[:_PROBLEMS_SHOWN]]
            if len(problems) > _PROBLEMS_SHOWN:
                lines.append(f"  and {len(problems) - _PROBLEMS_SHOWN:,} more")
        return "\n".join(lines if self.problems else [*lines, "no problems found"])

    def save(self, folder: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write the plots, the contact sheet and the full list of problems, and return their paths.

        Without `overwrite`, only the files of an earlier inspection are replaced.
        """
        folder, train = Path(folder), self.splits[0]
        output.check_folder(folder, overwrite)
        contents = {output.PLOTS: plots_png(train.labels)}
        if (sheet := contact_sheet(train.labels, train.files)) is not None:
            contents[output.SHEET] = bytes(encode_image(sheet, output.SHEET))
        contents[output.PROBLEMS] = "".join(f"{each}\n" for each in self.problems).encode(errors="backslashreplace")
        output.write_files(folder, contents)
        return [folder / name for name in contents]
