"""Training a detector. Importing this package does not import torch; calling `train` does."""

from pathlib import Path
from time import monotonic
from typing import Any

from odtk.files import PathLike
from odtk.training.settings import Outcome, Settings

__all__ = ["Outcome", "Settings", "train"]


def train(model: PathLike, **settings: Any) -> Outcome:
    """Train the checkpoint `model`, resuming if it exists. The keywords are the fields of `Settings`."""
    started, checked = monotonic(), Settings(**settings)
    from odtk.training.job import run_job

    return run_job(Path(model), checked, started)
