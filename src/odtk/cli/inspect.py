"""`odtk inspect`."""

import logging
from pathlib import Path

from odtk.cli.options import BoxForm, RotatedBbox
from odtk.errors import OdtkError

logger = logging.getLogger(__name__)


def inspect(
    labels: Path,
    /,
    *,
    images: Path | None = None,
    val_annotations: Path | None = None,
    val_images: Path | None = None,
    output: Path = Path("odtk-inspection"),
    rotated_bbox: RotatedBbox = False,
    box_form: BoxForm = None,
) -> None:
    """Show what odtk understands of a labelled set, and every problem in it.

    Parameters
    ----------
    labels
        A label file or folder, in any known format.
    images
        The image folder.
    val_annotations
        Validation labels, to check as well and to compare with the others.
    val_images
        Their image folder, if it is another.
    output
        The folder for the plots, the sheet of images and the full list of problems.
    """
    from odtk import inspection

    found = inspection.inspect(
        labels,
        images,
        val_annotations=val_annotations,
        val_images=val_images,
        box_form=box_form,
        rotated_bbox=rotated_bbox,
    )
    print(found.summary())
    logger.info(f"wrote {', '.join(map(str, found.save(output)))}")
    if fatal := [each for each in found.problems if each.fatal]:
        raise OdtkError(f"{len(fatal):,} of these problems would stop training; the first is {fatal[0]}")
