"""Gathers a reader's images and shapes into a LabelSet, so that each format only has to parse."""

import logging
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from odtk.errors import OdtkError
from odtk.formats.checks import place_of
from odtk.formats.outlines import fit_outlines, fit_quads
from odtk.formats.source import LabelSource
from odtk.images import UnreadableImage, image_size
from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category

logger = logging.getLogger(__name__)


class Attributes(NamedTuple):
    """All that a file says of an object besides its shape."""

    name: str  # of its class
    number: int  # of its line or entry
    ignore: bool = False
    crowd: bool = False
    score: float = np.nan


class _Image(NamedTuple):
    names: Sequence[str]
    size: tuple[int, int]
    place: str


class Collector:
    """Call `image`, then add its objects with `box`, `box_by_sides`, `quad` or `outline`; end with `finish`."""

    def __init__(self, source: LabelSource) -> None:
        self.source = source
        self.skipped: Counter[str] = Counter()  # what was left out, by description, for a note
        self._images: list[_Image] = []
        self._by_name: dict[str, int] = {}
        self._places: dict[str, int] = {}
        self._image = self._place = self._count = self._axis_aligned = 0
        self._classes: dict[str, int] = {}
        self._rows = array("d")  # seven numbers an object, which takes far less memory than tuples
        self._quads, self._quad_rows = array("d"), array("q")
        self._boxes: dict[int, Sequence[float]] = {}
        self._outlines: dict[int, list[np.ndarray]] = {}
        self._groups: dict[Hashable, int] = {}

    def image(self, place: str, *names: str, size: Sequence[float] = (0, 0), again: bool = False) -> None:
        """Start an image, whose objects stand at `place`, such as "a.txt: line {}".

        The first of `names` found in the image folder is taken, or else the last. With `again`, an image that was
        started before is continued.
        """
        self._place = self._places.setdefault(place, len(self._places))
        if again and names[0] in self._by_name:
            self._image = self._by_name[names[0]]
            return
        if not all(abs(each) < 2**31 for each in size):
            raise OdtkError(f"{place.rpartition(': ')[0]}: the image's size is impossible")
        self._image = self._by_name[names[0]] = len(self._images)
        self._images.append(_Image(names, (max(0, round(size[0])), max(0, round(size[1]))), place))

    @contextmanager
    def entry(self, number: int) -> Iterator[None]:
        """Put the file and entry in front of any fault in a value."""
        try:
            yield
        except OdtkError as error:
            raise self.fault(number, error) from None

    def fault(self, number: int, reason: object) -> OdtkError:
        return OdtkError(f"{place_of(list(self._places)[self._place], number)}: {reason}")

    def _add(self, attributes: Attributes) -> int:
        label = self._classes.setdefault(attributes[0], len(self._classes))
        self._rows.extend((self._image, label, self._place, *attributes[1:]))
        self._count += 1
        return self._count - 1

    def box(self, attributes: Attributes, box: Sequence[float]) -> None:
        """Add (cx, cy, w, h, theta)."""
        self._boxes[self._add(attributes)] = box

    def box_by_sides(
        self, attributes: Attributes, left: float, top: float, right: float, bottom: float, degrees: float | None = None
    ) -> None:
        """Add a box by its sides, rotated clockwise about its centre if the file gives an angle."""
        self._axis_aligned += degrees is None
        self.box(
            attributes, ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, np.radians(degrees or 0))
        )

    def quad(self, attributes: Attributes, corners: Iterable[float]) -> None:
        """Add x1, y1 to x4, y4."""
        self._quads.extend(corners)
        self._quad_rows.append(self._add(attributes))

    def outline(self, attributes: Attributes, points: np.ndarray, group: Hashable = None) -> None:
        """Add a polygon (K, 2). Those of one image, class and group are parts of one object."""
        if not len(points):
            raise OdtkError("the shape has no points")
        key = (self._image, attributes.name, group)
        if group is None or key not in self._groups:
            self._groups[key] = self._add(attributes)
        self._outlines.setdefault(self._groups[key], []).append(points)

    def finish(self, classes: Sequence[str] = (), first_id: int = 1, heading: bool = False) -> LabelSet:
        """The label set. `classes` are those that the file declares; others follow in alphabetical order."""
        if self.skipped and not self._count:
            what = " and ".join(f"{count:,} {what}" for what, count in self.skipped.items())
            raise OdtkError(f"{self.source.path}: has no boxes or outlines, only {what}")
        for what, count in self.skipped.items():
            logger.warning(f"{self.source.path}: left out {count:,} {what}")
        declared, used = ([normalize("NFC", name) for name in each] for each in (classes, self._classes))
        names = list(dict.fromkeys([*declared, *sorted(used)]))
        order = {name: index for index, name in enumerate(names)}
        image, label, place, number, ignore, crowd, score = np.frombuffer(self._rows).reshape(-1, 7).T
        boxes, quads = np.empty((self._count, 5)), np.full((self._count, 4, 2), np.nan)
        boxes[list(self._boxes)] = np.reshape(list(self._boxes.values()), (-1, 5))
        rows = np.frombuffer(self._quad_rows, np.int64)
        quads[rows] = np.frombuffer(self._quads).reshape(-1, 4, 2)
        boxes[rows] = fit_quads(quads[rows])
        joined = [np.concatenate(parts) for parts in self._outlines.values()]
        boxes[list(self._outlines)], quads[list(self._outlines)] = fit_outlines(joined)
        scored = self.source.truth is not None or (self._count and not np.isnan(score).any())
        return LabelSet(
            self._located(),
            [Category(index + first_id, name) for name, index in order.items()],
            image_index=image.astype(np.int64),
            labels=np.array([order[name] for name in used], np.int64)[label.astype(np.int64)],
            boxes=boxes,
            ignore=ignore > 0,
            crowd=crowd > 0,
            scores=score.copy() if scored else None,
            rotated=not self._count or self._axis_aligned < self._count,
            heading=heading,
            source=self.source.path,
            quads=quads if len(rows) or joined else None,
            origins=np.c_[place, number].astype(np.int32),
            places=list(self._places),
        )

    def _located(self) -> list[ImageInfo]:
        """The images under the names of their files, and with their sizes, where the folder is known."""
        folder = self.source.image_folder
        wanted = list(dict.fromkeys(name for image in self._images for name in image.names))
        found = dict(zip(wanted, self.source.find(wanted), strict=True))
        claims = Counter(image.names[-1] for image in self._images)
        images: list[ImageInfo] = []
        taken: dict[str, str] = {}
        for names, size, place in self._images:
            name = names[-1] if claims[names[-1]] == 1 else names[0]  # copied files keep the first one's image name
            path = next((found[each][0] for each in names if len(found[each]) == 1), None)
            if folder is not None and path is not None:
                name = relative_name(path, folder)
                if not all(size):
                    with suppress(UnreadableImage):  # reported by whatever needs this image
                        size = image_size(path)
            if name in taken:
                first, second = (each.rpartition(": ")[0] for each in (taken[name], place))
                raise OdtkError(f"{self.source.path}: image {name!r} is labelled twice, in {first} and {second}")
            taken[name] = place
            images.append(ImageInfo(len(images) + 1, name, *size))
        return images


def relative_name(path: Path, folder: Path) -> str:
    """An image's name from the image folder, or its whole path if it lies elsewhere."""
    depth = len(folder.parts)
    return ("/".join(path.parts[depth:]) or path.name) if path.parts[:depth] == folder.parts else str(path)
