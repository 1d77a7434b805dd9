"""Which images are held out for validation, and the record that keeps that so as labels are added.

A hash of an image's name decides, so other images coming and going change nothing. The limit on their number and the
rule for small sets could still move an image to the other side, so a checkpoint also records both sides.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from odtk.data.dataset import Dataset

HOLDOUT_RATIO = 0.05
MAX_HELD_OUT = 200
MIN_IMAGES, MIN_LABELLED_IMAGES = 20, 10  # with fewer, none can be spared
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_LABEL_DECIMALS = 2  # saving labels again may change the digits after these


def _no_hashes() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class SplitRecord:
    """What a model has seen, over all the commands that trained it. Each field is a set of 64-bit hashes."""

    trained: np.ndarray = field(default_factory=_no_hashes)  # `name_hashes`
    held_out: np.ndarray = field(default_factory=_no_hashes)  # `name_hashes`
    trained_labels: np.ndarray = field(default_factory=_no_hashes)  # `label_hashes`, of the latest command only

    def after(self, training: Dataset, held_out: Dataset | None) -> "SplitRecord":
        """The record once the model has also been trained with this split."""
        trained = np.union1d(self.trained, name_hashes(training))
        held = self.held_out if held_out is None else np.union1d(self.held_out, name_hashes(held_out))
        return SplitRecord(trained, np.setdiff1d(held, trained), np.unique(label_hashes(training)))

    def count_new(self, training: Dataset) -> int:
        """How many of these images are new to the model, or have other labels than it was trained on."""
        return int((~np.isin(label_hashes(training), self.trained_labels)).sum())

    def for_fine_tuning(self, dataset: Dataset) -> "SplitRecord":
        """The record for a new model that starts from this one. Other data may reuse names, so labels must agree."""
        return SplitRecord(trained=name_hashes(dataset)[np.isin(label_hashes(dataset), self.trained_labels)])


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def _hash_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One hash for each row of integer columns, by multiplying and shifting. Checkpoints store these."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        state += column.astype(np.uint64) + _HASH_MULTIPLIER
        for _ in range(2):
            state *= _HASH_MULTIPLIER
            state ^= state >> 32
    return state.view(np.int64)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # a file's name need not be UTF-8


def name_hashes(dataset: Dataset, salt: str = "") -> np.ndarray:
    """One for each image, of its name in the labels."""
    names = (image.file_name.replace("\\", "/") for image in dataset.labels.images)
    return np.array([_hash(_encoded(salt + name)) for name in names], np.int64)


def label_hashes(dataset: Dataset) -> np.ndarray:
    """One for each image, of its name, size and objects. The order of the objects and classes does not count."""
    labels = dataset.labels
    class_hashes = np.array([_hash(_encoded(each.name)) for each in labels.categories], np.int64)
    boxes = (labels.boxes * 10**_LABEL_DECIMALS).round().astype(np.int64)
    object_hashes = _hash_rows([*boxes.T, class_hashes[labels.labels], labels.crowd, labels.ignore])
    sums = np.zeros(len(dataset), np.int64)
    np.add.at(sums, labels.image_index, object_hashes)
    return _hash_rows([name_hashes(dataset), *dataset.sizes.T, sums])


def digest(dataset: Dataset) -> str:
    """Changes when any image's name, size or labels do."""
    return hashlib.blake2b(np.sort(label_hashes(dataset)).astype("<i8").tobytes(), digest_size=8).hexdigest()


def hold_out(dataset: Dataset, seed: int, record: SplitRecord) -> tuple[Dataset, Dataset | None]:
    """The images to train on, and about a twentieth to validate on, or None if there are too few to spare any.

    An image that `record` has as held out stays so, and one that it has as trained on is never held out.
    """
    names, labelled = name_hashes(dataset), dataset.labelled
    held = np.isin(names, record.held_out)
    unseen = ~held & ~np.isin(names, record.trained)
    draws = name_hashes(dataset, f"{seed}:").view(np.uint64) / 2.0**64  # from 0 to 1
    candidates = np.flatnonzero(unseen)[np.argsort(draws[unseen], kind="stable")]

    if not (held & labelled).any():
        if len(candidates) < MIN_IMAGES or labelled[candidates].sum() < MIN_LABELLED_IMAGES:
            return dataset, None
        held[candidates[labelled[candidates]][0]] = True  # so that there is something to score
    drawn = candidates[(draws[candidates] < HOLDOUT_RATIO) & ~held[candidates]]
    held[drawn[: max(MAX_HELD_OUT - held.sum(), 0)]] = True
    held = np.isin(names, names[held])  # an image that is listed twice must not be on both sides
    if not (labelled & ~held).any():
        return dataset, None
    return dataset.subset(np.flatnonzero(~held)), dataset.subset(np.flatnonzero(held))
