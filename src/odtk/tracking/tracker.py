"""Giving each object one id from frame to frame."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.geometry import nms, paired_iou, wrap_angle
from odtk.tracking import motion
from odtk.tracking.association import associate

_SIGHTINGS = 3  # strong detections before a track gets an id
_TRIAL_PATIENCE = 2  # frames that a track without an id may go unseen
_WEAK = 1 / 3  # detections down to this share of the threshold continue a track, but start none
_SAME_OBJECT = 0.7  # above this IoU, detections of two classes are one object
_CLOSE = 0.4  # a detection with this IoU continues a track, however sudden the move
_WITNESSES = 5  # tracks that it takes to tell a jolt of the camera from their own movement
_MEMORY = 0.9  # what is left of the votes on an object's front after each sighting

_TRACK = np.dtype(
    [
        ("serial", np.int64),  # ascending
        ("id", np.int64),  # 0 while on trial
        ("sightings", np.int64),
        ("first_seen", np.int64),
        ("last_seen", np.int64),
        ("forerunner", np.int64),  # the id that it may take over, or 0
        ("replaced", np.bool_),  # kept only for the frames that are still waiting
        ("score", np.float64),
        ("front", np.complex128),  # votes on which side of the filtered box the detector calls the front
        ("state", np.float64, (5, 5)),
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class Tracks:
    """The tracked objects of one frame."""

    frame: int  # counted from 0
    ids: np.ndarray  # (N,) counted from 1
    objects: Detections  # smoothed boxes, each track's latest score, and the class that it has been given most
    detected: np.ndarray  # (N,) false where the detector missed the object and its box is predicted

    def __len__(self) -> int:
        return len(self.ids)


class Tracker:
    """Takes the detections of each frame in turn, and answers `delay` frames later.

    The delay lets it report an object from its first frame and across short gaps, yet never after its last.
    Detections that score `threshold` start tracks, and a track ends when it goes unseen for `patience` frames.
    """

    def __init__(self, threshold: float = 0.3, patience: int = 30, delay: int = 5) -> None:
        if not (0 <= threshold <= 1 and patience >= 0 and delay >= 0):
            raise OdtkError("the threshold must be from 0 to 1, and patience and delay must not be negative")
        self.threshold, self.patience, self.delay = threshold, patience, delay
        self._frame, self._serials, self._ids = -1, 0, 0
        self._tracks, self._votes = np.zeros(0, _TRACK), np.zeros((0, 1))  # a track's summed scores for each class
        self._waiting: deque[tuple[int, np.ndarray, Detections]] = deque()

    def update(self, found: Detections) -> Tracks | None:
        """Take the next frame's detections. Returns an earlier frame's tracks, or None for the first `delay` calls."""
        self._frame += 1
        found = found[found.scores >= self.threshold * _WEAK]
        found = found[nms(found.boxes, found.scores, _SAME_OBJECT)]
        if (extra := found.labels.max(initial=0) + 1 - self._votes.shape[1]) > 0:
            self._votes = np.pad(self._votes, ((0, 0), (0, extra)))
        self._forget()
        motion.predict(self._tracks["state"])
        self._absorb(found)
        self._waiting.append((self._frame, self._tracks.copy(), found))
        return self._settle() if len(self._waiting) > self.delay else None

    def finish(self) -> list[Tracks]:
        """The frames that are still held back, for when the video ends."""
        return [self._settle() for _ in range(len(self._waiting))]

    def _missed(self) -> np.ndarray:
        """For how many frames before this one each track has gone unseen."""
        return self._frame - 1 - self._tracks["last_seen"]

    def _forget(self) -> None:
        alive = self._missed() <= np.where(self._tracks["id"] > 0, max(self.patience, self.delay), _TRIAL_PATIENCE)
        self._tracks, self._votes = self._tracks[alive], self._votes[alive]

    def _match(self, found: Detections, strong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states, missed, named = self._tracks["state"], self._missed(), self._tracks["id"] > 0
        live = np.flatnonzero((missed <= self.patience) & ~self._tracks["replaced"])
        boxes = motion.boxes_of(states)
        margins = motion.doubt(states).clip(0.25, np.where(named, 0.4, 1)) * np.sqrt(boxes[:, 2] * boxes[:, 3])
        trust = np.where(named, 1, 0.5) / (1 + 0.1 * missed)
        labels = self._votes.argmax(1)
        tracks, rows = associate(
            boxes[live], margins[live], trust[live], labels[live], found.boxes, found.labels, strong
        )
        return live[tracks], rows

    def _steady(self, matched: np.ndarray, seen: np.ndarray) -> bool:
        """Where most objects are off their course by the same step, the camera moved: move every track with it."""
        known = self._tracks["id"][matched] > 0
        if known.sum() < _WITNESSES:
            return False
        errors = seen[known, :2] - motion.boxes_of(self._tracks["state"])[matched[known], :2]
        offset = np.median(errors, 0)
        if np.median(np.hypot(*(errors - offset).T)) >= np.hypot(*offset):
            return False
        motion.shift(self._tracks["state"], offset)
        return True

    def _absorb(self, found: Detections) -> None:
        strong = found.scores >= self.threshold
        matched, rows = self._match(found, strong)
        if self._steady(matched, found.boxes[rows]):
            matched, rows = self._match(found, strong)

        # A detection far off a track's course is a swerve or a false alarm. It starts a track of its own, which
        # takes over the old one's id if it lasts while the old one stays unseen.
        states, seen = self._tracks["state"][matched], found.boxes[rows]
        doubtful = motion.off_course(states, seen) & (paired_iou(motion.boxes_of(states), seen) < _CLOSE)
        forerunners = np.zeros(len(found), np.int64)
        forerunners[rows[doubtful]] = self._tracks["id"][matched[doubtful]]
        matched, rows = matched[~doubtful], rows[~doubtful]
        self._tracks["state"][matched] = motion.corrected(states[~doubtful], seen[~doubtful])

        unclaimed = strong.copy()
        unclaimed[rows] = False
        if unclaimed.any():
            matched = np.append(matched, self._begin(found.boxes[unclaimed], forerunners[unclaimed]))
            rows = np.append(rows, np.flatnonzero(unclaimed))

        tracks = self._tracks
        tracks["last_seen"][matched], tracks["score"][matched] = self._frame, found.scores[rows]
        tracks["sightings"][matched] += strong[rows]
        self._votes[matched, found.labels[rows]] += found.scores[rows]
        turn = found.boxes[rows, 4] - motion.boxes_of(tracks["state"])[matched, 4]
        tracks["front"][matched] = _MEMORY * tracks["front"][matched] + np.exp((1j if found.heading else 2j) * turn)
        for row in np.flatnonzero((tracks["id"] == 0) & (tracks["sightings"] >= _SIGHTINGS)):
            self._name(int(row))

    def _begin(self, boxes: np.ndarray, forerunners: np.ndarray) -> np.ndarray:
        """Put new tracks on trial, and return their rows."""
        born, numbers, before = np.zeros(len(boxes), _TRACK), np.arange(len(boxes)), len(self._tracks)
        born["serial"], born["state"] = self._serials + numbers, motion.start(boxes)
        born["first_seen"], born["forerunner"] = self._frame, forerunners
        self._serials += len(born)
        self._tracks = np.concatenate([self._tracks, born])
        self._votes = np.concatenate([self._votes, np.zeros((len(born), self._votes.shape[1]))])
        return before + numbers

    def _name(self, row: int) -> None:
        tracks = self._tracks
        if forerunner := tracks["forerunner"][row]:
            for old in np.flatnonzero((tracks["id"] == forerunner) & ~tracks["replaced"]):
                if tracks["last_seen"][old] < tracks["first_seen"][row]:
                    tracks["id"][row], tracks["replaced"][old] = forerunner, True
                    self._votes[row] += self._votes[old]
                    return
        self._ids += 1
        tracks["id"][row] = self._ids

    def _settle(self) -> Tracks:
        """The oldest waiting frame, in the light of those since."""
        frame, then, found = self._waiting.popleft()
        _, before, after = np.intersect1d(then["serial"], self._tracks["serial"], True, return_indices=True)
        now = self._tracks
        shown = (now["id"][after] > 0) & (now["last_seen"][after] >= frame)
        shown &= frame - then["last_seen"][before] <= self.delay
        before, after = before[shown], after[shown]
        period = 2 * np.pi if found.heading else np.pi
        quarters = np.rint(np.angle(now["front"][after]) * period / np.pi**2)
        boxes = motion.respell(motion.boxes_of(then["state"])[before], quarters)
        boxes[:, 4] = wrap_angle(boxes[:, 4], period)
        objects = Detections(boxes, then["score"][before], self._votes[after].argmax(1), found.names, found.heading)
        return Tracks(frame, now["id"][after], objects, then["last_seen"][before] == frame)
