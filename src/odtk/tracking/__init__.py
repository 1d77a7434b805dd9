"""Following objects through video, and counting them."""

from odtk.tracking.counting import Line, Tally, Zone
from odtk.tracking.pipeline import TrackingResult, track_video
from odtk.tracking.tracker import Tracker, Tracks

__all__ = ["Line", "Tally", "Tracker", "TrackingResult", "Tracks", "Zone", "track_video"]
