"""The split behind a checkpoint from before splits were recorded.

Those releases held out the first images of a seeded shuffle, and stored only a digest of the validation boxes. So the
split is drawn again, from each list of images that the data set may then have had, until the digest agrees.
"""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from odtk.data.dataset import Dataset
from odtk.data.split import SplitRecord, name_hashes
from odtk.training.history import History

logger = logging.getLogger(__name__)

_MAX_APPENDED = 2000  # images, for which earlier lists are tried


def old_digest(boxes: np.ndarray) -> str:
    return hashlib.sha256(boxes.tobytes()).hexdigest()[:16]


def _held_out(images: np.ndarray, labelled: np.ndarray, seed: int) -> np.ndarray:
    """Those of `images` that were held out. `labelled` is a mask over the whole data set."""
    order = images[np.random.default_rng(seed).permutation(len(images))]
    count = min(len(order) // 20, 200, labelled[order].sum() // 10)
    first = int(labelled[order].argmax())
    order[[0, first]] = order[[first, 0]]
    return order[:count]


def _earlier_lists(dataset: Dataset, checkpoint: Path) -> Iterator[np.ndarray]:
    """All of the images; those whose files are older than the checkpoint; then all but the last few."""
    yield np.arange(len(dataset))
    saved = checkpoint.stat().st_mtime
    if older := [index for index, path in enumerate(dataset.paths) if path.stat().st_mtime <= saved]:
        yield np.array(older)
    for count in range(len(dataset) - 1, max(len(dataset) - _MAX_APPENDED, 0), -1):
        yield np.arange(count)


def recover_split(checkpoint: Path, history: History, dataset: Dataset, seed: int) -> SplitRecord:
    labels, labelled = dataset.labels, dataset.labelled
    last_counts = (history.validation_images, history.scores[-1].objects) if history.scores else None
    corrected = None  # the split of all the images, if it differs only in the boxes' values
    for images in _earlier_lists(dataset, checkpoint):
        held = _held_out(images, labelled, seed)
        validated = np.zeros(len(dataset), bool)
        validated[held if len(held) else images] = True
        boxes = labels.boxes[validated[labels.image_index]]
        if old_digest(boxes) == history.validation_digest:
            return _record(dataset, images, held)
        if len(images) == len(dataset) and len(held) and (len(held), len(boxes)) == last_counts:
            corrected = images, held
    if corrected:
        return _record(dataset, *corrected)
    logger.warning(
        f"{checkpoint} does not record which images it was trained on, and the labels have changed, so none can be "
        "held out until more are added."
    )
    return SplitRecord(trained=name_hashes(dataset))


def _record(dataset: Dataset, images: np.ndarray, held: np.ndarray) -> SplitRecord:
    return SplitRecord().after(dataset.subset(np.setdiff1d(images, held)), dataset.subset(held))
