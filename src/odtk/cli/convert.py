"""`odtk convert`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from odtk.cli.options import BoxForm, RotatedBbox


def convert(
    labels: Path,
    out: Path,
    /,
    *,
    images: Path | None = None,
    to: str | None = None,
    rotated_bbox: RotatedBbox = False,
    box_form: BoxForm = None,
    overwrite: bool = False,
    clip: Annotated[bool, Parameter(negative="--no-clip")] = True,
) -> None:
    """Convert labels or detections to another format.

    Parameters
    ----------
    labels
        A label file or folder, in any known format.
    out
        The file or folder to write.
    images
        The image folder, for sizes and for checking what five-number boxes mean.
    to
        coco, csv, cvat, dota, dota-task1, yolo, geojson, geopackage or shapefile. By default the suffix of OUT decides,
        or else COCO.
    overwrite
        Replace label files that already exist.
    clip
        Keep YOLO's corners within the image. Ultralytics skips an image that has a corner outside.
    """
    from odtk._utils.atomic import claimed
    from odtk.formats import check_output, output_format, read_labels, with_sizes, write_labels

    name = check_output(out, to, overwrite=overwrite)
    found = read_labels(labels, images, box_form=box_form, rotated_bbox=rotated_bbox)
    if images is not None:
        found = with_sizes(found, images)
    # The claim clears away the hidden folder that a killed run has left.
    is_new_folder = output_format(out, name).writes_folder and not out.exists() and out.parent.exists()
    with claimed(out) if is_new_folder else nullcontext():
        write_labels(found, out, name, overwrite=overwrite, images=images, clip=clip)
    counts = f"{len(found):,} objects of {len(found.categories):,} classes in {len(found.images):,} images"
    print(f"{out}: {counts}, as {name}".encode(errors="backslashreplace").decode())
