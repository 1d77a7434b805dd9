"""`odtk evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from odtk.cli.options import BoxForm, RotatedBbox


def evaluate(
    *,
    annotations: Path,
    detections: Path,
    images: Path | None = None,
    box_form: BoxForm = None,
    detections_box_form: str | None = None,
    rotated_bbox: RotatedBbox = False,
    heading: Annotated[bool, Parameter(alias="--absolute-angle")] = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Score detections against labels, on exact IoU.

    Parameters
    ----------
    annotations
        The true labels: a file or folder in any format that odtk reads.
    detections
        The results that `odtk infer` wrote, or those of Ultralytics, mmrotate, Detectron2 or NVIDIA's ODTK.
    images
        The folder of images, for labels that cannot be read without them.
    detections_box_form
        As --box-form, but for the detections.
    heading
        Also score the way each object faces, over 360 degrees.
    as_json
        Print one JSON object, with AP, AP50, AP75 and the rest, in place of the table.
    """
    from odtk import formats, metrics

    truth = formats.read_labels(annotations, images, box_form=box_form, rotated_bbox=rotated_bbox, split="val")
    found = formats.read_detections(detections, truth, images, detections_box_form=detections_box_form)
    report = metrics.evaluate(truth, found, heading=heading)
    print(json.dumps(report.as_dict(), allow_nan=False) if as_json else report.table())
