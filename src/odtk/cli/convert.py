"""`odtk convert`."""

from pathlib import Path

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
        coco, csv, cvat, geojson, dota, dota-task1 or yolo. By default the suffix of OUT decides, or else COCO.
    overwrite
        Replace label files that already exist.
    """
    from odtk.formats import check_output, read_labels, with_sizes, write_labels

    name = check_output(out, to, overwrite=overwrite)
    found = read_labels(labels, images, box_form=box_form, rotated_bbox=rotated_bbox)
    write_labels(found if images is None else with_sizes(found, images), out, name, overwrite=overwrite, images=images)
    print(
        f"{out}: {len(found):,} objects of {len(found.categories):,} classes in {len(found.images):,} images, as {name}"
    )
