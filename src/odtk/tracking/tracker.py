"""Giving each object one id from frame to frame.

A high-score detection that matches no track starts a tentative one. After three hits the track is confirmed, which
gives it an id. Low-score detections only continue tracks.
"""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from odtk.detections import Detections
from odtk.errors import OdtkError, option
from odtk.geometry import nms, paired_iou, wrap_angle
from odtk.spec import FALLBACK_THRESHOLD
from odtk.tracking import kalman
from odtk.tracking.association import PredictedBoxes, associate
from odtk.tracking.initiation import CHAIN_LENGTH, STEP_TOLERANCE, constant_velocity_chains

_MIN_HITS = 3  # high-score detections that confirm a track
_TENTATIVE_PATIENCE = 2  # frames that a tentative track may go unseen; a chain of CHAIN_LENGTH needs two
_LOW_SCORE_RATIO = 1 / 3  # of the threshold: the lowest score that continues a track
_NMS_IOU = 0.7  # above this, detections of two classes are one object
_SURE_MATCH_IOU = 0.4  # a detection with this IoU continues a track, even outside the Kalman filter's gate
_MIN_TRACKS_FOR_CAMERA_MOTION = 5  # with fewer, it cannot be told from the objects' own motion
_HEADING_DECAY = 0.9  # the weight that earlier votes on an object's front keep after each detection

# A track's buffer follows the uncertainty of its centre between these limits, in units of its box's size.
_MIN_BUFFER, _MAX_CONFIRMED_BUFFER, _MAX_TENTATIVE_BUFFER = 0.25, 0.4, 1.0
_TENTATIVE_PRIORITY = 0.5  # a confirmed track has 1
_PRIORITY_DECAY = 0.1  # for each frame that a track has gone unseen

# With this many broken links, and this ratio of them to high-score detections, the counts cannot be trusted. In
# simulated traffic the ratio is under 0.02 while ids hold, and 0.1 when objects get nearly two ids each.
_MIN_BROKEN_LINKS, _MIN_BROKEN_RATIO = 4, 0.08

_TRACK = np.dtype(
    [
        ("serial", np.int64),  # ascending, and never shared
        ("id", np.int64),  # 0 while the track is tentative
        ("hits", np.int64),
        ("first_seen", np.int64),
        ("last_seen", np.int64),
        ("predecessor", np.int64),  # the id that it may take over once it is confirmed, or 0
        ("replaced", np.bool_),  # another track has taken over its id; it stays only for the delayed frames
        ("fast", np.bool_),  # it moves too far for its boxes to overlap from frame to frame
        ("score", np.float64),
        ("front", np.complex128),  # summed votes on which side of the filtered box the detector calls the front
        ("state", np.float64, (5, 5)),  # of the Kalman filter
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class Tracks:
    """The tracked objects of one frame."""

    frame: int  # counted from 0
    ids: np.ndarray  # (N,) counted from 1
    objects: Detections  # smoothed boxes, each track's latest score, and the class with its highest summed score
    detected: np.ndarray  # (N,) false where the detector missed the object and its box is predicted

    def __len__(self) -> int:
        return len(self.ids)


class _DelayedFrame(NamedTuple):
    frame: int
    tracks: np.ndarray  # a copy of the table of tracks as it was after this frame
    found: Detections


class Tracker:
    """Takes the detections of each frame in turn, and returns that frame's tracks `delay` frames later.

    The delay lets it report an object from its first frame and across short gaps, yet never after its last frame.
    Detections that score `threshold` start tracks, and those down to `min_score` continue them. A track ends when it
    has gone unseen for more than `patience` frames.
    """

    def __init__(self, threshold: float = FALLBACK_THRESHOLD, patience: int = 30, delay: int = 5) -> None:
        if not 0 <= threshold <= 1:
            raise OdtkError(f"{option('threshold', threshold)}: must be from 0 to 1")
        if not (patience >= 0 and delay >= 0):
            raise OdtkError(f"{option('patience')} and {option('delay')} must not be negative")
        self.threshold, self.patience, self.delay = threshold, patience, delay
        self._frame, self._next_serial, self._last_id = -1, 0, 0
        self._tracks = np.zeros(0, _TRACK)
        self._class_scores = np.zeros((0, 1))  # for each track, the summed scores of its detections in each class
        self._delayed: deque[_DelayedFrame] = deque()
        self._high_score_count = 0
        self._broken_links = 0  # how often one track was lost in the very frame in which another began

    @property
    def min_score(self) -> float:
        """The lowest score that the tracker has a use for. Give the detector this score threshold."""
        return self.threshold * _LOW_SCORE_RATIO

    @property
    def is_losing_objects(self) -> bool:
        """Whether objects keep vanishing as others appear, which means that they move too far between frames."""
        return self._broken_links >= max(_MIN_BROKEN_LINKS, _MIN_BROKEN_RATIO * self._high_score_count)

    def update(self, found: Detections) -> Tracks | None:
        """Take the next frame's detections. Returns an earlier frame's tracks, or None for the first `delay` calls."""
        self._frame += 1
        usable = np.flatnonzero(found.scores >= self.min_score)
        found = found[usable[nms(found.boxes[usable], found.scores[usable], _NMS_IOU)]]
        if (new_classes := found.labels.max(initial=0) + 1 - self._class_scores.shape[1]) > 0:
            self._class_scores = np.pad(self._class_scores, ((0, 0), (0, new_classes)))
        self._remove_expired()
        self._predict()
        self._update_tracks(found)
        self._delayed.append(_DelayedFrame(self._frame, self._tracks.copy(), found))
        return self._report_oldest() if len(self._delayed) > self.delay else None

    def finish(self) -> list[Tracks]:
        """The frames that are still delayed, for when the video ends."""
        return [self._report_oldest() for _ in range(len(self._delayed))]

    def _frames_unseen(self) -> np.ndarray:
        """For how many frames before this one each track has gone unseen."""
        return self._frame - 1 - self._tracks["last_seen"]

    def _remove_expired(self) -> None:
        confirmed = self._tracks["id"] > 0
        alive = self._frames_unseen() <= np.where(confirmed, max(self.patience, self.delay), _TENTATIVE_PATIENCE)
        if not alive.all():
            self._tracks, self._class_scores = self._tracks[alive], self._class_scores[alive]

    def _predict(self) -> None:
        states, fast = self._tracks["state"], self._tracks["fast"]
        if fast.any():
            states[fast] = kalman.with_velocity_noise(states[fast], STEP_TOLERANCE)
        kalman.predict(states)

    def _update_tracks(self, found: Detections) -> None:
        """In this method and those that it calls, track `matched[i]` goes with detection `rows[i]`."""
        high_score = found.scores >= self.threshold
        matched, rows = self._match(found, high_score)
        if self._compensate_camera_motion(matched, found.boxes[rows]):
            matched, rows = self._match(found, high_score)

        # A detection far from a track's predicted path is either a swerve or a false positive. It starts a tentative
        # track, which takes over the old track's id if it is confirmed while the old one stays unseen.
        states, measured = self._tracks["state"][matched], found.boxes[rows]
        outliers = kalman.outside_gate(states, measured)
        if outliers.any():
            outliers &= paired_iou(kalman.boxes_of(states), measured) < _SURE_MATCH_IOU
        predecessors = np.zeros(len(found), np.int64)
        predecessors[rows[outliers]] = self._tracks["id"][matched[outliers]]
        matched, rows = matched[~outliers], rows[~outliers]
        self._tracks["state"][matched] = kalman.corrected(states[~outliers], measured[~outliers])

        unmatched = high_score.copy()
        unmatched[rows] = False
        if new_count := int(np.count_nonzero(unmatched)):
            matched = np.append(matched, self._add_tentative(found.boxes[unmatched], predecessors[unmatched]))
            rows = np.append(rows, np.flatnonzero(unmatched))
        self._record_detections(matched, found, rows, high_score)
        if new_count:
            self._broken_links += min(new_count, int(np.count_nonzero(self._frames_unseen() == 0)))
            self._confirm_fast_objects()
        for track in np.flatnonzero((self._tracks["id"] == 0) & (self._tracks["hits"] >= _MIN_HITS)):
            self._confirm(int(track))

    def _match(self, found: Detections, high_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states, unseen, confirmed = self._tracks["state"], self._frames_unseen(), self._tracks["id"] > 0
        boxes = kalman.boxes_of(states)
        max_buffers = np.where(confirmed, _MAX_CONFIRMED_BUFFER, _MAX_TENTATIVE_BUFFER)
        buffers = kalman.centre_deviation(states).clip(_MIN_BUFFER, max_buffers) * np.sqrt(boxes[:, 2] * boxes[:, 3])
        if (fast := self._tracks["fast"]).any():
            buffers[fast] += STEP_TOLERANCE * kalman.speeds_of(states[fast])
        priorities = np.where(confirmed, 1, _TENTATIVE_PRIORITY) / (1 + _PRIORITY_DECAY * unseen)
        labels = self._class_scores.argmax(1)
        active = np.flatnonzero((unseen <= self.patience) & ~self._tracks["replaced"])
        predicted = PredictedBoxes(boxes[active], labels[active], buffers[active], priorities[active])
        matched, rows = associate(predicted, found, high_score)
        return active[matched], rows

    def _compensate_camera_motion(self, matched: np.ndarray, measured: np.ndarray) -> bool:
        """If most objects are off their predictions by the same offset, shift every track by it and return True."""
        confirmed = self._tracks["id"][matched] > 0
        if confirmed.sum() < _MIN_TRACKS_FOR_CAMERA_MOTION:
            return False
        errors = measured[confirmed, :2] - kalman.boxes_of(self._tracks["state"])[matched[confirmed], :2]
        offset = np.median(errors, 0)
        if np.median(np.hypot(*(errors - offset).T)) >= np.hypot(*offset):
            return False
        kalman.shift(self._tracks["state"], offset)
        return True

    def _add_tentative(self, boxes: np.ndarray, predecessors: np.ndarray) -> np.ndarray:
        """Start a track at each box, and return the new rows of the table."""
        new, numbers, count_before = np.zeros(len(boxes), _TRACK), np.arange(len(boxes)), len(self._tracks)
        new["serial"], new["state"] = self._next_serial + numbers, kalman.initiate(boxes)
        new["first_seen"], new["predecessor"] = self._frame, predecessors
        self._next_serial += len(new)
        self._tracks = np.concatenate([self._tracks, new])
        self._class_scores = np.concatenate([self._class_scores, np.zeros((len(new), self._class_scores.shape[1]))])
        return count_before + numbers

    def _record_detections(
        self, matched: np.ndarray, found: Detections, rows: np.ndarray, high_score: np.ndarray
    ) -> None:
        tracks = self._tracks
        tracks["last_seen"][matched], tracks["score"][matched] = self._frame, found.scores[rows]
        tracks["hits"][matched] += high_score[rows]
        self._high_score_count += int(np.count_nonzero(high_score))
        self._class_scores[matched, found.labels[rows]] += found.scores[rows]
        # A vote is a unit vector. Without a heading, the angle is doubled so that opposite directions agree.
        rotation = found.boxes[rows, 4] - kalman.boxes_of(tracks["state"])[matched, 4]
        votes = np.exp((1j if found.heading else 2j) * rotation)
        tracks["front"][matched] = _HEADING_DECAY * tracks["front"][matched] + votes

    def _confirm(self, track: int) -> None:
        tracks = self._tracks
        if predecessor := tracks["predecessor"][track]:
            for old in np.flatnonzero((tracks["id"] == predecessor) & ~tracks["replaced"]):
                if tracks["last_seen"][old] < tracks["first_seen"][track]:
                    self._hand_over(int(old), track)
                    return
        self._last_id += 1
        tracks["id"][track] = self._last_id

    def _hand_over(self, old: int, new: int) -> None:
        """Let one track continue another under the same id."""
        self._tracks["id"][new], self._tracks["replaced"][old] = self._tracks["id"][old], True
        self._class_scores[new] += self._class_scores[old]

    def _confirm_fast_objects(self) -> None:
        """Join the tentative tracks, of one detection each, that a fast object has left in the last few frames."""
        tracks = self._tracks
        single = np.flatnonzero((tracks["first_seen"] == tracks["last_seen"]) & (tracks["id"] == 0))
        if len(single) < CHAIN_LENGTH:
            return
        ages = self._frame - tracks["first_seen"][single]
        by_frame = [single[ages == age] for age in reversed(range(CHAIN_LENGTH))]
        boxes = kalman.boxes_of(tracks["state"])  # with no velocity yet, these are still where they were detected
        for indices in constant_velocity_chains([boxes[rows] for rows in by_frame]):
            chain = [int(rows[index]) for rows, index in zip(by_frame, indices, strict=True)]
            self._confirm(chain[0])
            state = kalman.initiate(boxes[chain[:1]])
            for old, new in pairwise(chain):
                self._hand_over(old, new)
                self._broken_links -= 1
                state = kalman.with_velocity_noise(state, STEP_TOLERANCE)
                kalman.predict(state)
                state = kalman.corrected(state, boxes[[new]])
            # The filter keeps the first box's choice among equivalent boxes, so it also takes that box's vote.
            tracks["state"][chain[-1]], tracks["front"][chain[-1]] = state[0], tracks["front"][chain[0]]
            tracks["fast"][chain[-1]] = True

    def _report_oldest(self) -> Tracks:
        """The tracks of the oldest delayed frame, with the ids, classes and headings that are known by now."""
        frame, then, found = self._delayed.popleft()
        now = self._tracks
        _, old_rows, rows = np.intersect1d(then["serial"], now["serial"], assume_unique=True, return_indices=True)
        shown = (now["id"][rows] > 0) & (now["last_seen"][rows] >= frame)
        shown &= frame - then["last_seen"][old_rows] <= self.delay
        old_rows, rows = old_rows[shown], rows[shown]

        period = 2 * np.pi if found.heading else np.pi
        quarter_turns = np.rint(np.angle(now["front"][rows]) * period / np.pi**2)
        boxes = kalman.equivalent_boxes(kalman.boxes_of(then["state"])[old_rows], quarter_turns)
        boxes[:, 4] = wrap_angle(boxes[:, 4], period)
        labels = self._class_scores[rows].argmax(1)
        objects = Detections(boxes, then["score"][old_rows], labels, found.names, found.heading)
        return Tracks(frame, now["id"][rows], objects, then["last_seen"][old_rows] == frame)
