"""Choosing the scale at which the network sees an image.

An image of another size than the training images is one of two things. It may be a photo of the usual view at another
resolution, which must be resized to the training size. Or it may be a larger or smaller scene at the usual resolution,
which must keep the training scale. Unless the image is georeferenced, only its content can tell, so the model runs at
both scales, and the result with the stronger detections is kept. docs/resolution.md gives the rule in full.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple, get_args

import numpy as np

from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.images import Image, ImageReader, UnreadableImage, ground_resolution
from odtk.images.sharpness import sharpness
from odtk.spec import MAX_SCALE, ModelSpec, Size

Scaling = Literal["auto", "fit", "pixels", "training"]

SIZE_TOLERANCE = 1.2  # augmentation teaches a model more zoom than this
MAX_PHOTO_PIXELS = 1 << 28  # more than any camera takes, so a larger image is a scene
EVIDENCE_POWER = 4  # of a score: one sure detection outweighs many doubtful ones
MIN_EVIDENCE_RATIO = 0.6  # of the model's threshold: lower scores are no evidence
# The smaller of two scales must have this many times the evidence. It often sees the same large objects as the other,
# and with higher scores, while it loses the small ones.
SHRINKING_HANDICAP = 2.0
# An image that is less sharp than the softest training image has more pixels than detail, as an enlarged photo does.
# The handicap falls with this power of their ratio, and below SOFT_RATIO the larger scale is not even tried.
SOFTNESS_POWER, SOFT_RATIO = 8, 0.85
# A method that wins this many images of one size in a row is tried first. A win by a clear lead in evidence, after the
# handicap, counts as several.
TRUSTED_STREAK, CLEAR_LEAD, CLEAR_WIN_WEIGHT = 12, 2.0, 4
_MAX_REMEMBERED_SIZES = 256


class Method(StrEnum):
    """How an image was scaled, worded to follow "12 images"."""

    PIXELS = "at the training scale"
    FIT = "resized to the size of the training images"
    GROUND = "scaled by metres per pixel"
    RESIZE = "resized to a fixed short side"


class Scale(NamedTuple):
    factor: float  # network pixels for one pixel of the image
    method: Method


class _Streak(NamedTuple):
    method: Method | None = None
    length: int = 0


class ScaleChooser:
    """With `video`, a method that has proved right for a frame size is never questioned again."""

    def __init__(self, spec: ModelSpec, scaling: Scaling, video: bool = False) -> None:
        if scaling not in get_args(Scaling):
            raise OdtkError(f"{option('scaling', scaling)}: choose from {', '.join(get_args(Scaling))}")
        self._spec, self._scaling, self._video = spec, scaling, video
        self._streaks: dict[Size, _Streak] = {}

    @property
    def needed_threshold(self) -> float:
        """The score threshold at or below which the model must run, so that scales can be compared."""
        compares = self._scaling == "auto" and self._spec.input.resolution and not self._spec.input.resize
        return MIN_EVIDENCE_RATIO * self._spec.score_threshold if compares else 1.0

    def candidates(self, image: Image, size: Size) -> tuple[Scale, ...]:
        """One scale, or two where only the detections can tell. The first is the one to run first."""
        spec, resolution = self._spec.input, self._spec.input.resolution
        pixels = Scale(spec.scale_in_pixels(size), Method.PIXELS)
        if self._scaling == "pixels":
            return (pixels,)
        if spec.resize:
            return (Scale(spec.scale_for(*size), Method.RESIZE),)
        fit = Scale(spec.scale_to_fit(size), Method.FIT)
        if self._scaling == "fit":
            return (fit,)
        if resolution is None:  # the model was stored before training recorded it
            return (pixels,)
        metres_per_pixel = ground_resolution(image)
        if metres_per_pixel and resolution.metres_per_pixel:
            return (self._ground_scale(image, size, metres_per_pixel),)
        smallest, largest = resolution.side_range
        if self._scaling == "training" or smallest / SIZE_TOLERANCE <= size.mean_side <= largest * SIZE_TOLERANCE:
            return (fit if resolution.resized else pixels,)
        if metres_per_pixel or size.area > MAX_PHOTO_PIXELS or fit.factor == pixels.factor:
            return (pixels,)
        scales = (pixels, fit) if self._trusted_method(size) == Method.PIXELS else (fit, pixels)
        return scales[:1] if self._video and self._trusted_method(size) else scales

    def choose(
        self, image: ImageReader, scales: Sequence[Scale], first: Detections, detect: Callable[[Scale], Detections]
    ) -> tuple[Scale, Detections]:
        """The better of two scales, given the result at the first. Boxes are in the image's own pixels."""
        threshold, top_score = self._spec.score_threshold, first.scores.max(initial=0)
        fit, pixels = scales if scales[0].method == Method.FIT else scales[::-1]
        if image.has_met_nodata:  # which maps and mosaics have, and which makes the image's size say nothing
            return pixels, first if pixels == scales[0] else detect(pixels)
        if self._trusted_method(image.size) == scales[0].method and top_score > (1 + threshold) / 2:
            return scales[0], first
        fit_found = first if fit == scales[0] else detect(fit)
        fit_evidence = self._evidence(fit_found)
        if fit.factor > pixels.factor:
            fit_evidence *= SHRINKING_HANDICAP
        elif fit_evidence or self._trusted_method(image.size) == Method.FIT:
            assert self._spec.input.resolution
            relative_sharpness = sharpness(image) / max(self._spec.input.resolution.sharpness, 1e-9)
            if relative_sharpness < SOFT_RATIO:  # blur and noise, when enlarged, can look just like objects
                self._remember(image.size, Method.FIT, is_clear=True)
                return fit, fit_found
            fit_evidence /= SHRINKING_HANDICAP * min(relative_sharpness, 1) ** SOFTNESS_POWER

        pixels_found = first if pixels == scales[0] else detect(pixels)
        pixels_evidence = self._evidence(pixels_found)
        best, found = (fit, fit_found) if fit_evidence >= pixels_evidence else (pixels, pixels_found)
        if found.scores.max(initial=0) > threshold:
            weaker, stronger = sorted((fit_evidence, pixels_evidence))
            self._remember(image.size, best.method, is_clear=self._video or stronger > CLEAR_LEAD * weaker)
        return best, found

    def _evidence(self, found: Detections) -> float:
        """Each detection counts by its size too: at too large a scale, a model finds many small things in texture."""
        found = found[found.scores > self.needed_threshold]
        return float((found.scores**EVIDENCE_POWER * np.sqrt(found.boxes[:, 2] * found.boxes[:, 3])).sum())

    def _trusted_method(self, size: Size) -> Method | None:
        streak = self._streaks.get(size, _Streak())
        return streak.method if streak.length >= TRUSTED_STREAK else None

    def _remember(self, size: Size, method: Method, is_clear: bool) -> None:
        if len(self._streaks) >= _MAX_REMEMBERED_SIZES:
            self._streaks.clear()
        streak = self._streaks.get(size, _Streak())
        earlier = streak.length if streak.method == method else 0
        self._streaks[size] = _Streak(method, earlier + (CLEAR_WIN_WEIGHT if is_clear else 1))

    def _ground_scale(self, image: Image, size: Size, metres_per_pixel: float) -> Scale:
        factor = self._spec.input.scale_for(*size, metres_per_pixel)
        if factor > MAX_SCALE:
            raise UnreadableImage(
                f"{image}: at {metres_per_pixel:.3g} m a pixel it would have to be enlarged {factor:.0f} times to "
                f"match the training images, past the limit of {MAX_SCALE}. If its georeferencing is wrong, "
                f"give {option('scaling', 'pixels')}"
            )
        return Scale(factor, Method.GROUND)
