"""Seeded generators of labelled pictures, for the demo, tests and benchmarks."""

from odtk.scenes.dataset import Scene, with_classes, write_dataset
from odtk.scenes.parking import car_park

__all__ = ["Scene", "car_park", "with_classes", "write_dataset"]
