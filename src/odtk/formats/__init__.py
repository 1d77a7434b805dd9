"""Label and result files, in and out. Every other box convention becomes odtk's own here, and nowhere else.

For users: `read_labels`, `read_detections` and `write_labels`.

For the rest of odtk, which imports nothing from the modules below but `match`:

- Before a long job: `output_format`, `check_output`, `holds_only_results` and `check_georeferenced`.
- To join two label sets: `align_detections`, and `match_names` and `match_categories` for classes alone.
- To count what a map will hold: `to_table` with a `Destination`.
- To report every fault of a file instead of the first: `read_unchecked`, `faults` and `where`.
- `splits_of` and `with_sizes` tell more about a file, and `safe_name` and `escape_cell` keep users' text harmless.

Within this package, `kinds` has a module for each format, `detect` picks one, and `collector` gathers what it parses.
"""

from odtk.formats.checks import faults, where
from odtk.formats.format import Destination, Format
from odtk.formats.kinds.csv import escape_cell
from odtk.formats.maps import grid_of as check_georeferenced
from odtk.formats.maps import to_table
from odtk.formats.match import are_nameless, match_categories, match_names
from odtk.formats.output import safe_name
from odtk.formats.reading import UncheckedLabels, read_detections, read_labels, read_unchecked, splits_of, with_sizes
from odtk.formats.results import align_detections
from odtk.formats.writing import check_output, holds_only_results, output_format, write_labels

__all__ = [
    "Destination",
    "Format",
    "UncheckedLabels",
    "align_detections",
    "are_nameless",
    "check_georeferenced",
    "check_output",
    "escape_cell",
    "faults",
    "holds_only_results",
    "match_categories",
    "match_names",
    "output_format",
    "read_detections",
    "read_labels",
    "read_unchecked",
    "safe_name",
    "splits_of",
    "to_table",
    "where",
    "with_sizes",
    "write_labels",
]
