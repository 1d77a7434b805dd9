"""Following objects through video, and counting them."""

from odtk.tracking.counting import Line, Tally, Zone
from odtk.tracking.pipeline import Summary, track_video
from odtk.tracking.tracker import Tracker, Tracks

__all__ = ["Line", "Summary", "Tally", "Tracker", "Tracks", "Zone", "track_video"]
