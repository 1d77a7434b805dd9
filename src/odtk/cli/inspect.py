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
    overwrite: bool = False,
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
        Their image folder, if it is not the same one.
    output
        The folder for the plots, the contact sheet and the full list of problems.
    overwrite
        Replace those files even if odtk did not write them.
    """
    from odtk import inspection
    from odtk.inspection.output import check_folder

    check_folder(output, overwrite)  # before every image is read
    found = inspection.inspect(
        labels,
        images,
        val_annotations=val_annotations,
        val_images=val_images,
        box_form=box_form,
        rotated_bbox=rotated_bbox,
    )
    print(found.summary())
    written = found.save(output, overwrite=overwrite)
    logger.info(f"Wrote {', '.join(map(str, written))}")
    if fatal := [each for each in found.problems if each.fatal]:
        raise OdtkError(f"{len(fatal):,} of these problems would stop training; the first is {fatal[0]}")
