"""Deciding which form a file's five-number boxes are in.

Each kind of evidence scores a sample of boxes under all eight forms, and a form is ruled out when another beats it
clearly, box by box. COCO with theta is defined to be in odtk's form, so that form stands until evidence speaks against
it. The file is then read in another form if only one is left, and is refused otherwise.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odtk.errors import OdtkError, option
from odtk.formats import box_evidence
from odtk.formats.box_evidence import FiveNumberBoxes, evenly_spaced
from odtk.formats.box_forms import FORMS, ODTK, BoxForm
from odtk.formats.checks import MAX_COORDINATE
from odtk.formats.source import LabelSource
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)

_MIN_ANGLE = 0.02  # a smaller angle says nothing of its unit or direction
_SAME_ANGLE = 0.05  # radians by which two readings of a box may differ and still count as one
_MIN_BORDER_BOXES = 50
_MIN_ROTATED_BOXES = 20  # with fewer, the pixels of the unrotated ones are needed too


class _Test(NamedTuple):
    """When one form beats another, given by how much its score leads for each box."""

    margin: float  # a smaller lead is a tie
    min_win_ratio: float  # of the boxes that are not ties
    min_deviations: float  # of the sign test
    min_mean_lead: float = 0.0

    def passes(self, lead: np.ndarray) -> bool:
        wins, losses = (lead > self.margin).sum(), (lead < -self.margin).sum()
        return bool(
            wins > 0
            and wins >= self.min_win_ratio * (wins + losses)
            and wins - losses >= self.min_deviations * np.sqrt(wins + losses)
            and lead[np.abs(lead) > self.margin].mean() >= self.min_mean_lead
        )


@dataclass(frozen=True)
class _Evidence:
    name: str  # as messages give it
    scores: np.ndarray  # (boxes, forms): higher is better
    rules_out: Callable[[np.ndarray], bool]
    casts_doubt: Callable[[np.ndarray], bool] | None = None  # too weak to choose a form, but enough to ask the user

    def unbeaten(self, forms: list[BoxForm], beats: Callable[[np.ndarray], bool]) -> list[BoxForm]:
        """The forms that none of the others beats, best first."""
        scores = {form: self.scores[:, FORMS.index(form)] for form in forms}
        left = [form for form in forms if not any(beats(rival - scores[form]) for rival in scores.values())]
        return sorted(left or forms, key=lambda form: -scores[form].sum())


_POLYGONS = _Test(margin=0.02, min_win_ratio=0.8, min_deviations=0).passes
_PIXELS = _Test(margin=0.05, min_win_ratio=0.65, min_deviations=3, min_mean_lead=0.15).passes
_PIXELS_DOUBT = _Test(margin=0.05, min_win_ratio=0.7, min_deviations=2, min_mean_lead=0.25).passes
_LAYOUT = _Test(margin=0.05, min_win_ratio=0.9, min_deviations=3).passes
_BORDERS_DOUBT = _Test(margin=0.05, min_win_ratio=0.75, min_deviations=1.4).passes
_TRUE_BOXES = _Test(margin=0.05, min_win_ratio=0.7, min_deviations=3).passes


def _pixels_suggest(lead: np.ndarray) -> bool:
    """A large lead counts even in a few boxes. In real labels, the right form leads a wrong anchor by about 1."""
    return len(lead) > 0 and (bool(lead.mean() >= 0.25 + 1 / len(lead)) or _PIXELS_DOUBT(lead))


def _borders_suggest(lead: np.ndarray) -> bool:
    """Few objects touch a border, so two that agree are a sign, unless the file is tiny."""
    return len(lead) >= _MIN_BORDER_BOXES and _BORDERS_DOUBT(lead)


def _true_boxes_decide(lead: np.ndarray) -> bool:
    """Many small leads in IoU decide, and so do a few large ones."""
    clear = lead[np.abs(lead) > 0.05]
    return _TRUE_BOXES(lead) or (len(clear) > 0 and bool(clear.mean() >= 0.15 + 0.45 / len(clear)))


def infer_form(boxes: FiveNumberBoxes, labels: LabelSet, source: LabelSource, written_by_odtk: bool) -> BoxForm:
    """The form to read the boxes in. `labels` gives their images."""
    numbers = boxes.numbers
    usable = np.flatnonzero((np.abs(numbers) < MAX_COORDINATE).all(1) & (numbers[:, 2:4] > 0).all(1))
    if not len(usable):
        return source.box_form or ODTK
    rotated = usable[np.abs(numbers[usable, 4]) > _MIN_ANGLE]
    size = box_evidence.SAMPLE_SIZE
    sample = np.union1d(evenly_spaced(rotated, size), evenly_spaced(usable, size // 4))
    polygons = _Evidence("its polygons", box_evidence.polygon_scores(boxes, sample), _POLYGONS)
    left = polygons.unbeaten(FORMS, _POLYGONS)
    if written_by_odtk and ODTK in left:
        return ODTK
    if source.box_form is not None:
        if source.box_form not in left:
            logger.warning(f"{source.path}: read as {source.box_form}, as asked, though its own polygons fit {left[0]}")
        return source.box_form

    reasons = [polygons.name] if len(left) < len(FORMS) else []
    angles = np.abs(numbers[rotated, 4])
    # Radians may run a little past a turn, and one wild value is a typing slip; degrees do so all the time.
    if angles.max(initial=0) > 4 * np.pi and (angles > 2 * np.pi + 0.01).mean() > 0.2:
        in_degrees = [form for form in left if form.unit == "degrees"]
        if in_degrees and in_degrees != left:
            left = in_degrees
            reasons.append(f"angles up to {angles.max():.0f}")

    favourites: list[BoxForm] = []  # of evidence that speaks against odtk's form without ruling it out
    further = _further_evidence(boxes, labels, source, usable, rotated)
    while _readings_differ(boxes, sample, left) and (evidence := next(further, None)):
        before, left = left, evidence.unbeaten(left, evidence.rules_out)
        if ODTK in left and evidence.casts_doubt and not favourites:
            likely = evidence.unbeaten(left, evidence.casts_doubt)
            favourites = [] if ODTK in likely else likely
            reasons += [evidence.name] * bool(favourites)
        if len(left) < len(before) and evidence.name not in reasons:
            reasons.append(evidence.name)

    if ODTK in left:
        favourites = [form for form in favourites if form in left]
        if not favourites or not _readings_differ(boxes, sample, [*favourites, ODTK]):
            return ODTK
        left = [*favourites, ODTK]
    else:  # angles in degrees that never pass a few are far rarer than radians, so they need evidence of their own
        left = [form for form in left if form.unit == "radians"] or left
    why = f"going by {' and '.join(reasons)}, its boxes {'may not be' if ODTK in left else 'are not'} {ODTK.described}"
    setting = "box_form" if source.truth is None else "detections_box_form"
    if ODTK in left or _readings_differ(boxes, sample, left):
        choices = " or ".join(option(setting, form.short_name) for form in left)
        has_pixels = source.image_folder or source.truth is not None
        hint = "" if has_pixels else f", or {option('images')} so that the pixels can tell"
        raise OdtkError(f"{source.path}: {why}; pass {choices}{hint}")
    form = min(left, key=FORMS.index)
    logger.warning(f"{source.path}: {why}; read as {form.described} ({option(setting, form.short_name)})")
    return form


def _further_evidence(
    boxes: FiveNumberBoxes, labels: LabelSet, source: LabelSource, usable: np.ndarray, rotated: np.ndarray
) -> Iterator[_Evidence]:
    """Strongest first. Each is computed only when the ones before it have left several forms."""
    if source.truth is not None:
        scores = box_evidence.true_box_scores(boxes, labels, source.truth, usable)
        yield _Evidence("the labelled objects", scores, _true_boxes_decide)
        return
    if source.image_folder is not None:
        rows = rotated if len(rotated) >= _MIN_ROTATED_BOXES else usable
        yield _Evidence("the pixels", box_evidence.pixel_scores(boxes, labels, rows, source), _PIXELS, _pixels_suggest)
    yield _Evidence("the image borders", box_evidence.border_scores(boxes, labels, usable), _LAYOUT, _borders_suggest)
    # Objects may well overlap, so this can only raise a doubt.
    yield _Evidence("how its boxes overlap", box_evidence.overlap_scores(boxes, usable), lambda _: False, _LAYOUT)


def _readings_differ(boxes: FiveNumberBoxes, rows: np.ndarray, forms: list[BoxForm]) -> bool:
    readings = boxes.readings(rows)[:, [FORMS.index(form) for form in forms]]
    change = readings - readings[:, :1]
    return bool(change[..., :2].any() or np.abs(np.sin(change[..., 4])).max() > _SAME_ANGLE)
