"""Which model to train: a new one that suits the data, one to fine-tune, or the one being resumed."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from torch import Tensor, nn

from odtk.data.dataset import Dataset
from odtk.data.scale import choose_scale, with_sizes
from odtk.data.statistics import with_pixel_range
from odtk.detections import Category
from odtk.errors import OdtkError, option
from odtk.models.anchor_free.model import PRESETS
from odtk.models.backbones import IMAGENET, RANDOM
from odtk.models.checkpoint import Checkpoint, load_checkpoint
from odtk.models.network import build_body
from odtk.spec import AnchorSpec, Arch, InputSpec, ModelSpec
from odtk.training.settings import TrainingSettings

_ANCHOR_FIELDS = {
    "anchor_ious": "ious",
    "anchor_ratios": "ratios",
    "anchor_scales": "scales",
    "anchor_angles": "angles",
    "angle_encoding": "encoding",
}


def _choose_arch(settings: TrainingSettings, base: ModelSpec | None) -> tuple[Arch, tuple[str, ...]]:
    retinanet_only = [option(name) for name in _ANCHOR_FIELDS if getattr(settings, name)]
    retinanet_only += [f"--backbone {name}" for name in settings.backbone if name.endswith("FPN")]
    arch = settings.arch or (base.arch if base else "retinanet" if retinanet_only else "small")
    if arch not in (*PRESETS, "retinanet"):
        raise OdtkError(f"--arch {arch}: choose from {', '.join(PRESETS)} and retinanet")
    backbones = tuple(dict.fromkeys(settings.backbone)) or (base.backbones if base else ())
    if len(backbones) > 1 and settings.backbone_weights not in (IMAGENET, RANDOM):
        raise OdtkError("--backbone-weights FILE holds one backbone's weights, and --backbone names several")
    if arch == "retinanet":
        return arch, backbones or ("ResNet50FPN",)
    if len(backbones) > 1:
        retinanet_only.append("--backbone with several names")
    if refused := [each for each in retinanet_only if not each.endswith("FPN")]:
        raise OdtkError(f"{refused[0]} applies only to RetinaNet, and this model is --arch {arch}")
    return arch, backbones or (PRESETS[arch].backbone,)


def _categories(classes: int | None, dataset: Dataset) -> tuple[Category, ...]:
    named = tuple(dataset.labels.categories)
    spare = (classes or len(named)) - len(named)
    if spare < 0:
        raise OdtkError(f"--classes {classes}: {dataset.labels.source} has {len(named)} classes")
    first = max(category.id for category in named) + 1
    return (*named, *(Category(number, str(number)) for number in range(first, first + spare)))


def _input(settings: TrainingSettings, dataset: Dataset, arch: Arch) -> InputSpec:
    resize = settings.resize or (round(sum(settings.jitter) / 2) if settings.jitter and arch != "retinanet" else None)
    if arch == "retinanet":
        resize, max_size = (None, settings.max_size) if settings.scale else (resize or 800, settings.max_size or 1333)
        spec = InputSpec((0, 0), settings.scale or 1.0, resize, max_size, multiple=128)
    else:
        spec = InputSpec((0, 0), 1.0 if resize else settings.scale or choose_scale(dataset), resize, settings.max_size)
    spec = with_sizes(with_pixel_range(spec, dataset), dataset)
    return replace(spec, height_width=(1280, 1280)) if arch == "retinanet" else spec


def _choose_spec(settings: TrainingSettings, dataset: Dataset, base: ModelSpec | None) -> ModelSpec:
    """A model for this data. `base` is the one it starts from, whose layers it must share."""
    arch, backbones = _choose_arch(settings, base)
    if base and (arch, backbones) != (base.arch, base.backbones):
        raise OdtkError(
            f"the checkpoint is --arch {base.arch} --backbone {' '.join(base.backbones)}, not --arch {arch} "
            f"--backbone {' '.join(backbones)}; leave those flags out, or start afresh with --override or another file"
        )
    rotated = dataset.labels.rotated or settings.rotated_bbox
    if not rotated and (
        asked := [n for n in ("absolute_angle", "anchor_angles", "angle_encoding") if getattr(settings, n)]
    ):
        raise OdtkError(f"{option(asked[0])} needs rotated labels, and those in {dataset.labels.source} have no angle")
    anchors = None
    if arch == "retinanet":
        given = {field: getattr(settings, name) for name, field in _ANCHOR_FIELDS.items() if getattr(settings, name)}
        anchors = replace((base and base.anchors) or AnchorSpec(), **given)
    categories, input_spec = _categories(settings.classes, dataset), _input(settings, dataset, arch)
    if base and base.input.bands != input_spec.bands:
        raise OdtkError(f"the checkpoint takes {base.input.bands} bands, and these images have {input_spec.bands}")
    return ModelSpec(
        arch, backbones, categories, input_spec, rotated, settings.absolute_angle, anchors, voting=anchors is None
    )


def _resumed_spec(settings: TrainingSettings, dataset: Dataset, checkpoint: Checkpoint) -> ModelSpec:
    """The checkpoint's own model, provided that the labels and flags agree with it."""
    stored, asked = checkpoint.spec, _choose_spec(settings, dataset, checkpoint.spec)
    if checkpoint.training is None:  # NVIDIA's, which knows only how many classes it has
        classes = max(len(stored.categories), len(asked.categories))
        asked = replace(asked, categories=_categories(classes, dataset))
        if len(asked.categories) == len(stored.categories):
            stored = replace(stored, categories=asked.categories, input=asked.input, heading=asked.heading)
    if stored.anchors and settings.anchor_ious:  # these change how it learns, not what its outputs mean
        stored = replace(stored, anchors=replace(stored.anchors, ious=settings.anchor_ious))
    rescaled = settings.scale or settings.resize or settings.max_size
    differences = {
        "classes": asked.names != stored.names[: len(asked.names)],
        "box kind": asked.rotated != stored.rotated or asked.heading > stored.heading,
        "anchors": asked.anchors != stored.anchors,
        "input scale": rescaled
        and asked.input.scale_for(*dataset.sizes[0]) != stored.input.scale_for(*dataset.sizes[0]),
    }
    if differing := [name for name, differs in differences.items() if differs]:
        raise OdtkError(
            f"the checkpoint cannot be resumed with other {differing[0]}; train a new file with --fine-tune, "
            "or start afresh with --override"
        )
    return stored


def _anchor_layout(spec: ModelSpec) -> object:
    """What gives the channels of a RetinaNet's last layers their meaning."""
    return spec.rotated, spec.anchors and replace(spec.anchors, ious=(0, 0))


def _transfer(body: nn.Module, spec: ModelSpec, source: Checkpoint) -> None:
    """Copy into `body` each of the source's weights that means the same there."""
    own = body.state_dict()
    fitting: dict[str, Tensor] = {k: v for k, v in source.weights.items() if k in own and v.shape == own[k].shape}
    if spec.arch == "retinanet":
        same_anchors = _anchor_layout(spec) == _anchor_layout(source.spec)
        kept = {"cls_head.8": same_anchors and spec.names == source.spec.names, "box_head.8": same_anchors}
        fitting = {name: value for name, value in fitting.items() if kept.get(name.rpartition(".")[0], True)}
    else:  # an output layer has a row for each class, then the box's rows
        old, new = source.spec.names, spec.names
        for name in (name for name in own if name.startswith("outputs.")):
            rows, theirs = own[name].clone(), source.weights[name]
            shared = min(len(rows) - len(new), len(theirs) - len(old))
            rows[len(new) : len(new) + shared] = theirs[len(old) : len(old) + shared]
            for row, label in enumerate(new):
                if label in old:
                    rows[row] = theirs[old.index(label)]
            fitting[name] = rows
    body.load_state_dict(fitting, strict=False)


@dataclass(frozen=True)
class Start:
    spec: ModelSpec
    resumed: Checkpoint | None = None
    fine_tuned: Checkpoint | None = None

    def body(self, backbone_weights: str) -> nn.Module:
        """The layers, with the weights that training starts from."""
        body = build_body(self.spec, RANDOM if self.resumed or self.fine_tuned else backbone_weights)
        if self.resumed:
            body.load_state_dict(self.resumed.weights)
        elif self.fine_tuned:
            _transfer(body, self.spec, self.fine_tuned)
        return body


def starting_point(settings: TrainingSettings, dataset: Dataset, resume: Path | None) -> Start:
    """The checkpoint to resume if there is one, or else the one to fine-tune, or else a new model."""
    if not (file := resume or settings.fine_tune):
        return Start(_choose_spec(settings, dataset, None))
    checkpoint = load_checkpoint(file)
    try:
        if resume:
            return Start(_resumed_spec(settings, dataset, checkpoint), resumed=checkpoint)
        return Start(_choose_spec(settings, dataset, checkpoint.spec), fine_tuned=checkpoint)
    except OdtkError as error:
        raise OdtkError(f"{file}: {error}") from None
