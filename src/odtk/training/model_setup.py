"""Which model to train: a new one that suits the data, one to fine-tune, or the one being resumed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from torch import nn

from odtk.data.dataset import Dataset
from odtk.data.scale import choose_scale, image_scales, measure_resolution, with_sizes
from odtk.data.statistics import with_pixel_range
from odtk.errors import OdtkError, option
from odtk.formats import are_nameless, match_categories, match_names
from odtk.models.backbones import IMAGENET, RANDOM
from odtk.models.checkpoint import Checkpoint, load_checkpoint
from odtk.models.family import DEFAULT_ARCH, FAMILIES, NVIDIA_ARCH, ModelFamily, family_of
from odtk.models.network import build_body
from odtk.models.transfer import SourceModel
from odtk.spec import MIN_SCALE, AnchorSpec, Category, InputSpec, ModelSpec
from odtk.training.settings import TrainingSettings

_ANCHOR_FIELDS = {  # each setting's field of `AnchorSpec`
    "anchor_ious": "ious",
    "anchor_ratios": "ratios",
    "anchor_scales": "scales",
    "anchor_angles": "angles",
    "angle_encoding": "encoding",
}
_ANGLE_SETTINGS = "absolute_angle", "anchor_angles", "angle_encoding"


@dataclass(frozen=True)
class StartingModel:
    spec: ModelSpec
    dataset: Dataset  # labelled with the classes of `spec`
    source: Checkpoint | None = None  # whose weights it starts from
    resumes: bool = False  # the source is the file being trained, and not one to fine-tune
    class_rows: dict[int, int] = field(default_factory=dict)  # for each class that the source knows, its index there

    @property
    def has_new_classes(self) -> bool:
        return len(self.class_rows) < len(self.spec.categories)

    def build_body(self, backbone_weights: str) -> nn.Module:
        """The layers, with the weights that training starts from."""
        if self.source is None:
            return build_body(self.spec, backbone_weights)
        body, family, source = build_body(self.spec), family_of(self.spec), self.source
        fresh = body.state_dict()
        for name, value in fresh.items():
            if name not in source.weights or source.weights[name].shape[1:] != value.shape[1:]:
                raise OdtkError(f"the checkpoint's layers differ from those that odtk and timm build today, at {name}")
        weights = family.to_training_weights(source.weights, source.spec)
        body.load_state_dict(
            family.transfer_weights(fresh, self.spec, SourceModel(source.spec, weights, self.class_rows))
        )
        return body


def starting_model(settings: TrainingSettings, dataset: Dataset, resume: Path | None) -> StartingModel:
    """The checkpoint to resume if there is one, or else the one to fine-tune, or else a new model."""
    if not (file := resume or settings.fine_tune):
        spec = _choose_spec(settings, dataset, None)
        return StartingModel(spec, _with_spare_classes(dataset, spec))
    checkpoint = load_checkpoint(file)
    try:
        return (_resumed if resume else _fine_tuned)(settings, dataset, checkpoint)
    except OdtkError as error:
        raise OdtkError(f"{file}: {error}") from None


def fit_sizes(spec: InputSpec, family: ModelFamily, dataset: Dataset) -> InputSpec:
    """Record how large the data's images and objects are for this model."""
    spec = with_sizes(spec, dataset)
    size = family.default_export_size(spec)
    return replace(spec, height_width=(size.height, size.width))


def _with_spare_classes(dataset: Dataset, spec: ModelSpec) -> Dataset:
    """For a model whose classes begin with the data's."""
    return dataset.with_classes(spec.categories, range(len(dataset.labels.categories)))


def _object_counts(dataset: Dataset) -> np.ndarray:
    labels = dataset.labels
    return np.bincount(labels.labels[~labels.ignore], minlength=len(labels.categories))


def _class_rows(matches: Sequence[int | None], dataset: Dataset) -> dict[int, int]:
    """Two classes that began with one class's weights would each report every object, so the commoner gets them."""
    owners: dict[int, int] = {}
    for index in np.argsort(-_object_counts(dataset), kind="stable").tolist():
        if (row := matches[index]) is not None:
            owners.setdefault(row, index)
    return {index: row for row, index in owners.items()}


def _fine_tuned(settings: TrainingSettings, dataset: Dataset, source: Checkpoint) -> StartingModel:
    spec = _choose_spec(settings, dataset, source.spec)
    if are_nameless(spec.categories) or are_nameless(source.spec.categories):  # other data's ids mean nothing here
        matches = match_names(spec.names, source.spec.names)
    else:
        matches = match_categories(spec.categories, source.spec.categories)
    dataset = _with_spare_classes(dataset, spec)
    return StartingModel(spec, dataset, source, class_rows=_class_rows(matches, dataset))


def _resumed(settings: TrainingSettings, dataset: Dataset, source: Checkpoint) -> StartingModel:
    """The checkpoint's own model, with any classes that the labels have gained, provided that the settings agree."""
    stored, asked = source.spec, _choose_spec(settings, dataset, source.spec)
    if source.training is None and are_nameless(stored.categories):  # NVIDIA's files only count their classes
        if len(asked.categories) > len(stored.categories):
            raise _cannot_resume("more classes")
        categories = _categories(len(stored.categories), dataset)
        stored = replace(stored, categories=categories, input=asked.input, heading=asked.heading)
    if stored.anchors and settings.anchor_ious:  # these change how it learns, not what its outputs mean
        stored = replace(stored, anchors=replace(stored.anchors, ious=settings.anchor_ious))
    if asked.rotated != stored.rotated or (asked.heading and not stored.heading):
        raise _cannot_resume("another kind of box")
    if asked.anchors != stored.anchors:
        raise _cannot_resume("other anchors")
    if _changes_scale(settings, stored.input, dataset):
        raise _cannot_resume("another input scale")

    matches = match_categories(dataset.labels.categories, stored.categories)
    has_new_class = any(count and row is None for count, row in zip(_object_counts(dataset), matches, strict=True))
    if not has_new_class and (settings.classes or 0) <= len(stored.categories):
        same_rows = {index: index for index in range(len(stored.categories))}
        return StartingModel(stored, dataset.with_classes(stored.categories, matches), source, True, same_rows)

    spec = replace(stored, categories=asked.categories)
    dataset = _with_spare_classes(dataset, spec)
    class_rows = _class_rows(match_categories(spec.categories, stored.categories), dataset)
    kept_names = {stored.names[row] for row in class_rows.values()}
    if not class_rows or any(each.name not in kept_names and not are_nameless([each]) for each in stored.categories):
        raise _cannot_resume("other classes")
    return StartingModel(spec, dataset, source, True, class_rows)


def _changes_scale(settings: TrainingSettings, stored: InputSpec, dataset: Dataset) -> bool:
    asked = replace(stored, resize=settings.resize or stored.resize, max_size=settings.max_size or stored.max_size)
    if settings.scale:
        asked = replace(asked, scale=settings.scale, resize=None)
    return not np.allclose(image_scales(dataset, asked), image_scales(dataset, stored))


def _cannot_resume(difference: str) -> OdtkError:
    return OdtkError(
        f"the checkpoint cannot be resumed with {difference}; train a new file with {option('fine_tune')}, "
        f"or start afresh with {option('override', True)}"
    )


def _choose_spec(settings: TrainingSettings, dataset: Dataset, base: ModelSpec | None) -> ModelSpec:
    """A model for this data. `base` is the one it starts from, whose layers it must share."""
    arch = _choose_arch(settings, base)
    family = family_of(arch)
    backbones = _choose_backbones(settings, arch, base)
    if base and (arch, backbones) != (base.arch, base.backbones):
        raise OdtkError(
            f"the checkpoint is {option('arch', base.arch)} {option('backbone', base.backbones)}, not "
            f"{option('arch', arch)} {option('backbone', backbones)}; leave those settings out, or start afresh with "
            f"{option('override', True)} or another file"
        )
    rotated = dataset.labels.rotated
    if not rotated and (given := [name for name in _ANGLE_SETTINGS if getattr(settings, name)]):
        raise OdtkError(f"{option(given[0])} needs rotated labels, and those in {dataset.labels.source} have no angle")
    anchors = _choose_anchors(settings, arch, base)
    input_spec = _choose_input(settings, dataset, family)
    if base and base.input.bands != input_spec.bands:
        raise OdtkError(f"the checkpoint takes {base.input.bands} bands, and these images have {input_spec.bands}")
    categories = _categories(settings.classes, dataset)
    return ModelSpec(
        arch, backbones, categories, input_spec, rotated, settings.absolute_angle, anchors, voting=family.votes
    )


def _choose_arch(settings: TrainingSettings, base: ModelSpec | None) -> str:
    if settings.arch:
        if settings.arch not in FAMILIES:
            raise OdtkError(f"{option('arch', settings.arch)}: choose from {', '.join(FAMILIES)}")
        return settings.arch
    if base:
        return base.arch
    names_nvidias_backbone = any(name.endswith("FPN") for name in settings.backbone)
    sets_anchors = any(getattr(settings, name) for name in _ANCHOR_FIELDS)
    return NVIDIA_ARCH if names_nvidias_backbone or sets_anchors else DEFAULT_ARCH


def _choose_backbones(settings: TrainingSettings, arch: str, base: ModelSpec | None) -> tuple[str, ...]:
    family = family_of(arch)
    backbones = tuple(dict.fromkeys(settings.backbone)) or (base.backbones if base else (family.default_backbone,))
    if len(backbones) > 1 and not family.takes_several_backbones:
        raise OdtkError(f"{option('backbone', backbones)}: {option('arch', arch)} takes only one backbone")
    if len(backbones) > 1 and settings.backbone_weights not in (IMAGENET, RANDOM):
        raise OdtkError(
            f"{option('backbone_weights', settings.backbone_weights)} holds one backbone's weights, and "
            f"{option('backbone')} names several"
        )
    return backbones


def _choose_anchors(settings: TrainingSettings, arch: str, base: ModelSpec | None) -> AnchorSpec | None:
    given = [name for name in _ANCHOR_FIELDS if getattr(settings, name)]
    if anchors := base.anchors if base else family_of(arch).default_anchors:
        return replace(anchors, **{_ANCHOR_FIELDS[name]: getattr(settings, name) for name in given})
    if given:
        raise OdtkError(f"{option(given[0])} applies only to a model with anchors, and {option('arch', arch)} has none")
    return None


def _choose_input(settings: TrainingSettings, dataset: Dataset, family: ModelFamily) -> InputSpec:
    default, resolution = family.default_input, measure_resolution(dataset)
    resize = settings.resize or default.resize or (round(sum(settings.jitter) / 2) if settings.jitter else None)
    if settings.scale:  # the same for every image, whatever its size
        spec = replace(default, scale=settings.scale, resize=None, max_size=settings.max_size)
        resolution = replace(resolution, resized=False)
    elif resize:
        spec = replace(default, resize=resize, max_size=settings.max_size or default.max_size)
    else:
        spec = replace(default, scale=max(choose_scale(dataset, resolution), MIN_SCALE), max_size=settings.max_size)
    spec = replace(spec, resolution=resolution)
    return fit_sizes(with_pixel_range(spec, dataset), family, dataset)


def _categories(count: int | None, dataset: Dataset) -> tuple[Category, ...]:
    """The data's classes, followed by numbered spare ones up to `count`."""
    named = tuple(dataset.labels.categories)
    spare = (count or len(named)) - len(named)
    if spare < 0:
        raise OdtkError(f"{option('classes', count)}: {dataset.labels.source} has {len(named)} classes")
    first = max(category.id for category in named) + 1
    return (*named, *(Category(number, str(number)) for number in range(first, first + spare)))
