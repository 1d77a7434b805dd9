"""Reading a labelled set without stopping at its faults."""

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, option
from odtk.formats import UncheckedLabels, read_unchecked
from odtk.inspection import problems
from odtk.inspection.image_files import ImageFile, read_image_files
from odtk.inspection.report import InspectedSplit, Inspection
from odtk.spec import Size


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
        raise OdtkError(f"{option('val_images')} needs {option('val_annotations')}")
    train = _inspect_split(read_unchecked(labels, images, box_form=box_form, rotated_bbox=rotated_bbox))
    if val_annotations is None:
        return Inspection([train], train.problems)
    unchecked = read_unchecked(val_annotations, val_images or images, box_form=box_form, rotated_bbox=rotated_bbox)
    val = _inspect_split(unchecked)
    between = problems.between_splits(train.labels, train.files, val.labels, val.files)
    return Inspection([train, val], [*train.problems, *val.problems, *between])


def _inspect_split(unchecked: UncheckedLabels) -> InspectedSplit:
    labels, found = problems.without_unusable_boxes(unchecked.labels)
    if unchecked.image_folder is None:
        files = [ImageFile(size=Size(each.width, each.height), fault="not opened") for each in labels.images]
        found.append(
            problems.Problem("images not checked", str(labels.source), f"give their folder as {option('images')}")
        )
    else:
        files = read_image_files(labels, unchecked.image_folder)
        found += problems.in_images(labels, files)
    found += [*problems.in_boxes(labels, files), *problems.in_classes(labels)]
    return InspectedSplit(unchecked.format, labels, files, found)
