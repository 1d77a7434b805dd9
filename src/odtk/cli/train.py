"""odtk train"""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from odtk import training


def train(model: Path, /, *, settings: Annotated[training.TrainingSettings, Parameter(name="*")]) -> None:
    """Train a detector on labelled images.

    Parameters
    ----------
    model
        The checkpoint to write. If it exists, training resumes from it, or with new labels goes on from its weights.
    """
    result = training.train(model, **vars(settings))
    if os.environ.get("RANK", "0") == "0":
        print(
            f"{result.model}: {result.iterations} steps in {result.seconds / 60:.1f} minutes; "
            f"validation AP50 {result.ap50:.3f}, AP {result.ap:.3f}"
        )
