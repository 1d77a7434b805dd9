"""Label and result files, in and out. Every convention is turned into odtk's own box here, and nowhere else."""

from odtk.formats.checks import where
from odtk.formats.reading import read_detections, read_labels, splits_of, with_sizes
from odtk.formats.writing import check_output, write_labels

__all__ = ["check_output", "read_detections", "read_labels", "splits_of", "where", "with_sizes", "write_labels"]
