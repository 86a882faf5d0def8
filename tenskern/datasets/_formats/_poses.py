"""The long form that formats are read into, and the one way from it to sequences.

Missing joints, confidences, bodies and clips are settled here, and in no format's own reader.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tenskern._arrays import HostArray
from tenskern.datasets._formats._limits import check_memory
from tenskern.datasets._formats._options import Notes, no_confidences
from tenskern.datasets._formats._timeline import Recording, timeline_of
from tenskern.datasets._formats._tracks import NobodyError, followed, main_actor_first, steadier
from tenskern.skeleton._internal import lost_joints, occupied

Bodies = Literal["listed", "numbered", "tracked", "untracked"]
_SURE = 0.5  # older YOLO moves every joint below this confidence to (0, 0)


@dataclass(frozen=True)
class Poses:
    """Rows of (clip, body, frame, joint, coordinates, confidence), no two for the same place.

    Attributes
    ----------
    coordinates, confidence
        (rows, joints, 2 or 3) and (rows, joints). A row holds a whole skeleton, or one joint.
    frame, body, clip
        Whole numbers, one for each row. Bodies and clips count from 0, and None stands for one.
        A negative body has no id.
    joint, n_joints
        Where a row holds one joint: its index, or -1 for none, and how many joints there are.
    bodies
        How the bodies are told apart and ordered. "listed" keeps the order of `body`, "tracked"
        puts the main actor first, and "untracked" people are first followed from frame to frame.
        "numbered" ones are listed, unless their numbers prove to be the order of detection.
    clip_names
        One for each clip.
    all_frames
        The numbers of all the frames of a single clip, if some have no row.
    zero_is_lost
        Whether a confidence of zero marks a lost joint wherever the joint lies.
    seconds, fps
        Each row's time, and the frame numbers in a second, where the file gives them.
    """

    coordinates: Any
    confidence: Any
    frame: Any
    body: Any = None
    clip: Any = None
    joint: Any = None
    n_joints: int = 0
    bodies: Bodies = "listed"
    clip_names: Sequence[str] = ()
    all_frames: Any = None
    zero_is_lost: bool = False
    seconds: Any = None
    fps: float | None = None


def sequences_of(name: object, poses: Poses, floor: float, notes: Notes) -> dict[str, Recording]:
    """Each clip's sequence, under `name`, followed by the clip's own where there are several."""
    if poses.joint is not None:
        poses = _whole_skeletons(name, poses)
    note_idle_floor(name, poses.confidence, floor, notes)
    points = with_gaps(poses.coordinates, poses.confidence, floor, poses.zero_is_lost)
    poses = replace(poses, coordinates=points)
    if len(poses.clip_names) < 2:
        return {str(name): _sequence(name, poses, slice(None))}
    order, sequences = np.argsort(poses.clip, kind="stable"), {}
    parts = np.split(order, np.cumsum(np.bincount(poses.clip))[:-1])
    for clip, rows in zip(poses.clip_names, parts, strict=True):
        try:
            sequences[f"{name}:{clip}"] = _sequence(f"{name}:{clip}", poses, rows)
        except NobodyError:
            notes.setdefault("nobody", f"left out the clip {clip!r} of {name}: it shows no body")
    if not sequences:
        raise NobodyError(name)
    return sequences


def sequence_of(name: object, poses: Poses, floor: float = 0.0) -> Any:
    """The sequence of a format that holds one clip."""
    return sequences_of(name, poses, floor, {})[str(name)].sequence


def with_gaps(points: Any, confidence: Any, floor: float, zero_is_lost: bool = False) -> Any:
    """(..., joints, coordinates) with NaN in all coordinates of each missing joint.

    Without a `floor`, a confidence of zero marks a lost joint only at the origin, unless
    `zero_is_lost`: MediaPipe gives that confidence to every landmark of a hand.
    """
    lost, sure = np.isnan(points[..., 0]), np.False_
    for axis in range(1, points.shape[-1]):  # many times faster than reducing a short axis
        lost |= np.isnan(points[..., axis])
    if confidence is not None:
        if confidence.dtype.itemsize < 8:  # 0.3 in float32 is not above min_confidence=0.3
            floor = confidence.dtype.type(min(floor, np.finfo(confidence.dtype).max))
        sure = confidence >= _SURE
        if zero_is_lost:
            lost |= ~(confidence > floor)
        else:
            lost |= (confidence <= floor) & (True if floor else ~points.any(axis=-1))
            lost |= (confidence == -1) & (points[..., 0] == -1)  # as DeepLabCut marks it
    if lost.any():
        points = np.where(lost[..., None], np.nan, points)
    if (marked := lost_joints(points)) is not None:
        points = np.where((marked & ~sure)[..., None], np.nan, points)
    return points


def note_idle_floor(
    name: object, confidence: Any, floor: float, notes: Notes, cure: str = ""
) -> None:
    """Note a `floor` that meets no confidences, or only empty ones."""
    if floor and (confidence is None or np.isnan(confidence).all()):
        notes.setdefault("floor", no_confidences(name, floor) + cure)


def row_codes(*columns: Any) -> Any:
    """One number for each row, counting the distinct rows of these columns in sorted order."""
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        if column is not None:
            values, more = np.unique(column, return_inverse=True)
            codes = np.unique(codes * len(values) + more, return_inverse=True)[1]
    return codes


def _whole_skeletons(name: object, poses: Poses) -> Poses:
    """A row for each body in each frame, with NaN for the joints that had no row."""
    owner = row_codes(poses.frame, poses.body, poses.clip)
    first, kept = np.unique(owner, return_index=True)[1], poses.joint >= 0
    check_memory(name, 100 * len(first) * poses.n_joints)

    def gathered(values: HostArray) -> Any:
        whole = np.full((len(first), poses.n_joints, *values.shape[2:]), np.nan)
        whole[owner[kept], poses.joint[kept]] = values[kept, 0]
        return whole

    return replace(
        poses,
        coordinates=gathered(poses.coordinates),
        confidence=None if poses.confidence is None else gathered(poses.confidence),
        frame=poses.frame[first],
        body=None if poses.body is None else poses.body[first],
        clip=None if poses.clip is None else poses.clip[first],
        seconds=None if poses.seconds is None else poses.seconds[first],
        joint=None,
    )


def _sequence(name: object, poses: Poses, rows: Any) -> Recording:
    points, frame = poses.coordinates[rows], poses.frame[rows]
    seen = ~np.isnan(points[..., 0]).all(axis=1)
    if not (seen.any() and occupied(points).any()):
        raise NobodyError(name)
    numbers = frame if poses.all_frames is None else poses.all_frames
    seconds = None if poses.seconds is None else poses.seconds[rows]
    timeline = timeline_of(name, numbers, seconds, poses.fps)
    frame, span = np.searchsorted(timeline.frames, frame), len(timeline.frames)
    if not seen.all():
        points, frame = points[seen], frame[seen]
    is_listed = poses.bodies in ("listed", "numbered")
    if poses.bodies == "untracked":
        body = followed(name, frame, points)
        count = int(body.max()) + 1
    elif poses.body is None:
        body, count = np.zeros(len(frame), dtype=int), 1
    else:
        ids = poses.body[rows]
        named = (ids >= 0) & is_listed  # it keeps its place though never seen
        body = np.searchsorted(known := np.unique(ids[seen | named]), ids[seen])
        count = len(known)
        if poses.bodies == "numbered":
            body = steadier(name, frame, points, body)
    shape = (count, span, *points.shape[1:])
    copies = 1 if is_listed else 4
    check_memory(f"{name}, of shape {shape},", copies * shape[0] * span * points[0].nbytes)
    bodies = np.full(shape, np.nan)
    bodies[body, frame] = points
    if not is_listed:
        return Recording(main_actor_first(bodies), timeline)
    return Recording(bodies[0] if poses.body is None else bodies, timeline)
