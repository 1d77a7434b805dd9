"""What training writes: the checkpoint with all that resuming needs, and the files beside it."""

import filecmp
import itertools
import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from odtk._utils.atomic import replacing
from odtk.data.split import SplitRecord
from odtk.models.checkpoint import Checkpoint, save_checkpoint
from odtk.models.optimize.fold import FoldedLayer
from odtk.spec import ModelSpec
from odtk.training.curves import is_our_chart, save_curves
from odtk.training.history import History

logger = logging.getLogger(__name__)

type Weights = dict[str, Tensor]


def stored_history(checkpoint: Checkpoint) -> History | None:
    """None for a file that odtk's training did not write, such as one of NVIDIA's."""
    return msgspec.json.decode(checkpoint.training["history"], type=History) if checkpoint.training else None


def stored_split(checkpoint: Checkpoint) -> SplitRecord | None:
    """None also for the checkpoints of releases that did not record it."""
    if not checkpoint.training or "split" not in checkpoint.training:
        return None
    return SplitRecord(**{name: hashes.numpy() for name, hashes in checkpoint.training["split"].items()})


def _path_beside(model: Path, label: str, suffix: str, is_ours: Callable[[Path], bool]) -> Path:
    """model.LABEL.SUFFIX, or model.LABEL-2.SUFFIX and so on where the user has a file of that name."""
    labels = itertools.chain([label], (f"{label}-{number}" for number in itertools.count(2)))
    paths = (model.with_suffix(f".{each}{suffix}") for each in labels)
    return next(path for path in paths if not path.exists() or (path.is_file() and is_ours(path)))


@dataclass
class CheckpointWriter:
    path: Path
    spec: ModelSpec
    layers: list[FoldedLayer] | None
    split: SplitRecord
    keep_original: bool = False  # the file at `path` is not one of ours, so it is copied before it is replaced

    def checkpoint(self, weights: Weights) -> Checkpoint:
        """One for inference alone."""
        return Checkpoint(self.spec, weights, self.layers)

    def save(self, weights: Weights, history: History, learner_state: dict[str, Any]) -> None:
        """`weights` are those for inference: the best so far, or the latest until there is a score."""
        if self.keep_original:
            self._copy_original()
        spec, best = self.spec, history.best
        if best and best.ap50:
            spec = msgspec.structs.replace(spec, score_threshold=best.threshold)
        training = learner_state | {
            "history": msgspec.json.encode(history).decode(),
            "split": {name: torch.from_numpy(hashes) for name, hashes in vars(self.split).items()},
        }
        save_checkpoint(Checkpoint(spec, weights, self.layers, training), self.path)

    def save_curves(self, history: History) -> None:
        save_curves(history, _path_beside(self.path, "curves", ".png", is_our_chart))

    def _copy_original(self) -> None:
        copy = _path_beside(self.path, "original", self.path.suffix, lambda each: filecmp.cmp(each, self.path, False))
        with replacing(copy) as scratch:
            shutil.copy2(self.path, scratch)
        logger.warning(f"{self.path} goes on in odtk's format. The file as it was is kept as {copy}.")
        self.keep_original = False
