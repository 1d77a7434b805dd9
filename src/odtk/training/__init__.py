"""Training a detector. Importing this package does not import torch; calling `train` does.

`job` sets a run up and `loop` runs it. Start reading there.
"""

from pathlib import Path
from time import monotonic
from typing import Any

from odtk._utils.atomic import PathLike
from odtk.training.settings import TrainingResult, TrainingSettings

__all__ = ["TrainingResult", "TrainingSettings", "train"]


def train(model: PathLike, **settings: Any) -> TrainingResult:
    """Train the checkpoint `model`, resuming if it exists. The keywords are the fields of `TrainingSettings`."""
    started, checked = monotonic(), TrainingSettings(**settings)
    from odtk.training.job import run_job

    return run_job(Path(model), checked, started)
