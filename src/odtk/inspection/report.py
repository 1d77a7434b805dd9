"""Reading a labelled set leniently, and reporting on it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odtk._utils.atomic import PathLike, replacing
from odtk.detections import LabelSet
from odtk.errors import OdtkError
from odtk.formats.reading import parse
from odtk.formats.source import Source
from odtk.inspection import problems
from odtk.inspection.pictures import save_plots, save_sheet
from odtk.inspection.problems import Problem
from odtk.inspection.survey import Seen, survey

_SHOWN = 10  # problems of each kind in the summary


@dataclass(frozen=True)
class Split:
    format: str
    labels: LabelSet  # less the boxes that are unusable
    seen: list[Seen]
    problems: list[Problem]

    def summary(self) -> list[str]:
        labels = self.labels
        kind = "boxes with a heading" if labels.heading else "rotated boxes" if labels.rotated else "upright boxes"
        bare = len(labels.images) - len(np.unique(labels.image_index))
        text = [f"{labels.source}: {self.format}, {len(labels):,} {kind} in {len(labels.images):,} images"]
        if sizes := sorted((each.size for each in self.seen if not each.fault), key=np.prod):
            span = " to ".join(dict.fromkeys(f"{w} x {h}" for w, h in (sizes[0], sizes[-1])))
            depths = ", ".join(sorted({each.depth for each in self.seen} - {""}))
            text.append(f"images: {span} pixels; {depths or 'not decoded'}; {bare:,} without objects")
        table: list[tuple[str, ...]] = [("class", "id", "objects", "images", "ignored", "crowd", "median size")]
        order = np.argsort(labels.labels, kind="stable")
        groups = np.split(order, np.searchsorted(labels.labels[order], np.arange(1, len(labels.categories))))
        for category, rows in zip(labels.categories, groups, strict=False):
            sides = np.median(np.sort(labels.boxes[rows, 2:4]), 0) if len(rows) else None
            counts = (
                len(rows),
                len(np.unique(labels.image_index[rows])),
                labels.ignore[rows].sum(),
                labels.crowd[rows].sum(),
            )
            size = "-" if sides is None else f"{sides[1]:.0f} x {sides[0]:.0f}"
            name = category.name if category.name.isprintable() else repr(category.name)
            table.append((name, str(category.id), *(f"{count:,}" for count in counts), size))
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        return [*text, "", *("  ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in table), ""]


@dataclass(frozen=True)
class Inspection:
    splits: list[Split]  # the training set, and then any validation set
    problems: list[Problem]

    def summary(self) -> str:
        """Counts by class, and the first problems of each kind."""
        text = [line for split in self.splits for line in split.summary()]
        for kind, count in Counter(each.kind for each in self.problems).items():
            shown = [each for each in self.problems if each.kind == kind][:_SHOWN]
            text.append(f"{'error' if shown[0].fatal else 'warning'}: {kind} ({count:,})")
            text += [f"  {each.place}: {each.detail}" for each in shown]
            text += [f"  and {count - _SHOWN:,} more"] * (count > _SHOWN)
        return "\n".join(text if self.problems else [*text, "no problems found"])

    def save(self, folder: PathLike) -> list[Path]:
        """Write the plots, the sheet of images and the full list of problems. Returns their paths."""
        plots, sheet, listing = (Path(folder, name) for name in ("plots.png", "sheet.png", "problems.log"))
        train = self.splits[0]
        save_plots(train.labels, plots)
        drawn = save_sheet(train.labels, train.seen, sheet)
        with replacing(listing) as scratch:
            scratch.write_text("".join(f"{each}\n" for each in self.problems), "utf-8", "backslashreplace")
        return [plots, sheet, listing] if drawn else [plots, listing]


def inspect(
    labels: PathLike,
    images: PathLike | None = None,
    *,
    val_annotations: PathLike | None = None,
    val_images: PathLike | None = None,
    box_form: str | None = None,
    rotated_bbox: bool = False,
) -> Inspection:
    """Read labels as training would, open every image, and gather each problem instead of stopping at the first."""
    if val_images is not None and val_annotations is None:
        raise OdtkError("--val-images needs --val-annotations")
    train = _split(Source.of(labels, images, box_form, rotated_bbox))
    if val_annotations is None:
        return Inspection([train], train.problems)
    val = _split(Source.of(val_annotations, val_images or images, box_form, rotated_bbox))
    shared = problems.split_problems(train.labels, train.seen, val.labels, val.seen)
    return Inspection([train, val], [*train.problems, *val.problems, *shared])


def _split(source: Source) -> Split:
    name, everything = parse(source)
    labels = everything.select(~problems.unusable(everything))
    found = [*problems.faulty_boxes(everything)]
    if (folder := source.image_folder or (labels.source.parent if name == "yolo-yaml" else None)) is None:
        seen = [Seen(size=(each.width, each.height), fault="not opened") for each in labels.images]
        found.append(Problem("images not checked", str(source.path), "give their folder as --images"))
    else:
        seen = survey(labels, folder)
        found += problems.image_problems(labels, seen)
    return Split(name, labels, seen, [*found, *problems.doubtful_boxes(labels, seen), *problems.class_problems(labels)])
