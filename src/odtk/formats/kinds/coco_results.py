"""What the ids mean in a list of results that has no tables of its own.

| Written by | `image_id` | `category_id` | Box |
|---|---|---|---|
| NVIDIA's ODTK | the labels' id | the labels' id | `bbox` in odtk's form |
| Detectron2 | the labels' id | the labels' id, or an index from 0 | `bbox`: centre, degrees, anticlockwise |
| mmrotate | the file's stem | an index from 0 | `bbox`: centre, radians, clockwise |
| Ultralytics | the file's stem, as a number if it is one | an index from 1, or from 0 in older releases | `poly` |
"""

from collections.abc import Sequence

import numpy as np

from odtk.images.names import match_image_names, without_suffix
from odtk.labels import LabelSet


def images_by_name(ids: Sequence[int | str], truth: LabelSet, certain: bool) -> np.ndarray | None:
    """Each id's index in the truth's images, or -1, if the ids are the images' names. None if they are its ids."""
    known = [each.file_name for each in truth.images]
    has_own_ids = truth.coco_file is not None or truth.origins is None  # odtk numbers the images of other formats
    if not certain and has_own_ids:
        own = {each.id for each in truth.images}
        if all(each in own for each in ids) or not all(isinstance(each, str) for each in ids):
            return None
    stems = [without_suffix(name.replace("\\", "/").rpartition("/")[2]) for name in known]
    numbered: dict[int | str, list[int]] = {}
    for row, stem in enumerate(stems):
        if stem.isdecimal():
            numbered.setdefault(int(stem), []).append(row)
    matches = match_image_names([str(each) for each in ids], known)
    matches = [numbered.get(each, rows) for each, rows in zip(ids, matches, strict=True)]
    found = np.array([rows[0] if len(rows) == 1 else -1 for rows in matches], np.int64)
    return found if certain or (found >= 0).all() else None
