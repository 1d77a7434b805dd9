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
        The results that `odtk infer` wrote, or a COCO list of results.
    images
        The folder of images, for labels that cannot be read without them.
    heading
        Also score the way each object faces, over 360 degrees.
    as_json
        Print one JSON object, with AP, AP50, AP75 and the rest, in place of the table.
    """
    from odtk import metrics

    report = metrics.evaluate(
        annotations, detections, images=images, box_form=box_form, rotated_bbox=rotated_bbox, heading=heading
    )
    print(json.dumps(report.as_dict(), allow_nan=False) if as_json else report.table())
