"""The result of scoring, as a table and as JSON."""

from dataclasses import dataclass, fields
from typing import Any

from odtk.metrics.text_table import format_table

_JSON_KEYS = {"ap": "AP", "ap50": "AP50", "ap75": "AP75", "voc07": "VOC07", "voc12": "VOC12"}


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The metrics of one class, or of all. A metric is None where there is nothing to measure it on."""

    objects: int
    detections: int
    ap: float | None
    ap50: float | None
    ap75: float | None
    voc07: float | None
    voc12: float | None
    mean_iou: float | None
    # The rest are of the detections that reach the report's best_threshold.
    precision: float | None
    recall: float | None
    f1: float | None
    pixel_precision: float | None
    pixel_recall: float | None
    pixel_f1: float | None
    count: int
    count_error: float | None  # mean absolute error, in objects per image
    heading_error: float | None = None  # median, in degrees
    heading_flips: float | None = None  # the fraction of heading errors above 90 degrees


def _json_values(metrics: Metrics) -> dict[str, Any]:
    return {_JSON_KEYS.get(field.name, field.name): getattr(metrics, field.name) for field in fields(Metrics)}


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


type _Columns = list[tuple[str, str, str]]  # title, field, format
_OVER_ALL_SCORES: _Columns = [
    ("Objects", "objects", ","),
    *((title, name, ".3f") for name, title in _JSON_KEYS.items()),
    ("Mean IoU", "mean_iou", ".3f"),
]
_AT_THRESHOLD: _Columns = [
    ("Precision", "precision", ".3f"),
    ("Recall", "recall", ".3f"),
    ("F1", "f1", ".3f"),
    ("Pixel P", "pixel_precision", ".3f"),
    ("Pixel R", "pixel_recall", ".3f"),
    ("Pixel F1", "pixel_f1", ".3f"),
    ("Count", "count", ","),
    ("Error/image", "count_error", ".2f"),
]
_HEADING: _Columns = [("Heading error, degrees", "heading_error", ".1f"), ("Flipped", "heading_flips", ".1%")]


@dataclass(frozen=True, kw_only=True)
class Report(Metrics):
    """The metrics over all classes, with each class's own in `classes`."""

    images: int
    best_threshold: float
    heading: bool
    classes: dict[str, Metrics]

    def as_dict(self) -> dict[str, Any]:
        """Plain numbers, None and strings: what `odtk evaluate --json` prints."""
        classes = {name: _json_values(metrics) for name, metrics in self.classes.items()}
        return {**_json_values(self), "images": self.images, "best_threshold": self.best_threshold, "classes": classes}

    def _table_of(self, columns: _Columns) -> str:
        listed = [(name, each) for name, each in self.classes.items() if each.objects or each.detections]
        rows = [["Class", *(title for title, _, _ in columns)]]
        for name, metrics in listed if len(listed) == 1 else [*listed, ("all", self)]:
            rows.append([name, *(_cell(getattr(metrics, field), form) for _, field, form in columns)])
        return format_table(rows)

    def table(self) -> str:
        """The report as text, with a row for each class that has objects or detections."""
        blocks = [
            f"Images: {self.images:,}. Detections: {self.detections:,}.\n{self._table_of(_OVER_ALL_SCORES)}",
            f"At the score threshold with the best F1, {self.best_threshold:.3f}:\n{self._table_of(_AT_THRESHOLD)}",
        ]
        return "\n\n".join([*blocks, self._table_of(_HEADING)] if self.heading else blocks)
