"""The model that fine-tuning starts from."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from odtk.spec import ModelSpec


class SourceModel(NamedTuple):
    spec: ModelSpec
    weights: Mapping[str, Tensor]  # as training holds them
    class_rows: Mapping[int, int]  # for each of the new model's classes that this one knows, its index here
