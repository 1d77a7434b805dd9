"""The record that describes one label format."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str
    for_scoring: bool = False  # results in it are meant for computing AP, so they keep low scores
    georeferenced: bool = False  # it holds map coordinates, so its images must have a place on the map
