"""From the entries of a pose estimator's results to the long form."""

from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from tenskern.datasets._formats._columns import Columns
from tenskern.datasets._formats._entries import Entry
from tenskern.datasets._formats._json import floats, numbers_at, stacked
from tenskern.datasets._formats._keys import coded, image_frames
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._poses import Poses, row_codes
from tenskern.skeleton import COCO17, OPENPOSE18
from tenskern.skeleton._internal import holds_confidences

_NO_SCORE = 100  # above any percentage or logit: a pixel, from pairs that are cut into triples
_SCORES = "keypoint_scores"  # where MMPose keeps the confidences of its pairs
_ROUNDING = 0.01  # two copies of one confidence may differ by so much
_UNSEEN = 0.25  # Ultralytics draws no joint below this confidence
# In nats for a person. A grouping that costs so much less than another is clearly the better one.
_CLEAR = 4.0
_FLAGS, _PIXELS = 2, 20  # COCO's flags of visibility go up to the one, and pixels beyond the other
_TIGHTEST = 1e-3  # of a person's variance; equal numbers count as spread so widely
_DEPTH = "if the third numbers are depths, save the poses as an array, since COCO's form is 2-D"
_CURE = "give the layout, or columns='x,y' (--columns)"


def people_poses(file: Path, entries: list[Entry], options: Options, notes: Notes) -> Poses:
    """A frame for each image id. Entries that share an id are its people."""
    points, confidence = _joints(file, entries, options, notes)
    if form_of(entries) == "Ultralytics" and confidence is not None and not options.floor:
        confidence = np.where(confidence < _UNSEEN, 0, confidence)
    frame, clip, clip_names = _frames(file, entries, notes)

    # Without its tracker AlphaPose writes an idx too, but the same for all, or a new one each time.
    ids = [entry.get("track_id", entry.get("idx")) for entry in entries]
    body = coded(list(map(str, ids)))[0]
    shown = [i for i, entry in enumerate(entries) if len(entry["keypoints"])]
    tracked = all(isinstance(ids[i], int | float | str) for i in shown)
    tracked &= len({*body[shown]}) < len({*row_codes(frame, body, clip)[shown]}) == len(shown)
    poses = Poses(points, confidence, frame, body, clip, clip_names=clip_names, zero_is_lost=True)
    return replace(poses, bodies="tracked" if tracked else "untracked")


def form_of(entries: list[Entry] | None) -> str | None:
    """The form of the keypoints: "COCO", "OpenPose", "Ultralytics" or "objects"."""
    return next((x["form"] for x in entries if x["keypoints"]), "COCO") if entries else None


def objects_table(file: Path, entries: list[Entry], notes: Notes) -> Columns:
    """A table with a row for each keypoint, where those are objects such as {"x": 1, "y": 2}."""
    rows = []
    for entry, frame in zip(entries, _frames(file, entries, notes)[0], strict=True):
        lead = {"frame": frame, "track": entry.get("track_id"), "video": entry.get("video_id")}
        for i, point in enumerate(entry["keypoints"] or [{"joint": ""}]):
            cells: Entry = point if isinstance(point, dict) else {}
            place = cells["position"] if isinstance(cells.get("position"), dict) else {}  # PoseNet
            rows.append(lead | {"joint": i} | cells | place)
    names = list(dict.fromkeys(name for row in rows for name in row if name != "position"))
    columns = [np.fromiter((row.get(name) for row in rows), object) for name in names[:50]]
    return Columns(file, [["joint name" if x == "name" else x for x in names[:50]]], columns)


def _frames(file: Path, entries: list[Entry], notes: Notes) -> tuple[Any, Any, list[str]]:
    """Each entry's frame and clip, and the clips' names."""
    for entry in (x for x in entries if not isinstance(x["image_id"], str | int | float)):
        raise ValueError(
            f"{entry['where']}: image_id is {entry['image_id']!r:.60}, not a name or number"
        )
    images, names = coded([str(entry["image_id"]) for entry in entries])
    clip, clip_names = coded([str(entry.get("video_id")) for entry in entries])
    if entries[0].get("unnumbered") and len(names) > 1:
        notes["frames"] = (
            f"{file} numbers no frames, so a new one begins where a person comes again, and any "
            "that show nobody are lost; save each frame in a numbered file of its own"
        )
    return image_frames(names, images, clip), clip, clip_names


def _joints(file: Path, entries: list[Any], options: Options, notes: Notes) -> tuple[Any, Any]:
    """(entries, joints, 2 or 3) coordinates, and their confidences or None."""
    places = [entry["where"] for entry in entries]
    lists = list(map(_keypoints, entries))
    width = _width(file, entries, lists, options, notes)
    if (is_openpose := form_of(entries) == "OpenPose") and width == 2:
        raise ValueError(
            f"{file} seems to hold {max(map(np.size, lists)) // 2} (x, y) pairs for each person, "
            "but OpenPose's form is x, y and a confidence; add a confidence of 1 to each joint"
        )
    people = [_grouped(where, x, width) for where, x in zip(places, lists, strict=True)]
    nobody = np.full((max(map(len, people)) or 1, width), np.nan)
    joints = stacked(file, [x if len(x) else nobody for x in people])
    confidence = None
    if any(entry.get(_SCORES) for entry in entries):
        confidence = np.zeros(joints.shape[:2])
        for i in np.flatnonzero(list(map(len, people))):
            if len(scores := numbers_at(places[i], entries[i], _SCORES)) != len(nobody):
                raise ValueError(
                    f"{places[i]}: {_SCORES} has {len(scores)} numbers for {len(nobody)} joints"
                )
            confidence[i] = scores
    if width == 3 and form_of(entries) == "COCO" and not entries[0].get("is_flat"):
        scored = "confidence" in options.columns if options.columns else holds_confidences(joints)
        if confidence is not None or not scored:
            return joints, confidence
    if width == 3:
        thirds = joints[..., 2]
        confidence = thirds if is_openpose else _confidences(places, thirds, confidence, notes)
    return joints[..., :2], confidence


def _keypoints(entry: Entry) -> Any:
    """An entry's numbers: flat, or with a row for each joint if they are nested so."""
    items = entry["keypoints"]
    nested = floats(items) if items and isinstance(items[0], list) else None
    return numbers_at(entry["where"], entry, "keypoints") if nested is None else nested


def _grouped(where: str, values: Any, width: int) -> Any:
    if values.size % width or values.shape[1:] not in ((), (width,)):
        found = f"shape {values.shape}" if values.ndim > 1 else f"{values.size} numbers"
        raise ValueError(f"{where}: keypoints has {found}, not {width} numbers for each joint")
    return values.reshape(-1, width)


def _confidences(places: list[str], thirds: Any, scores: Any, notes: Notes) -> Any:
    """The confidences of triples, whose third numbers must be neither pixels nor depths."""
    if scores is not None:
        if np.isin(np.nan_to_num(thirds), (0, 1, 2)).all():  # COCO's flags of visibility
            return np.where(thirds > 0, scores, 0)
        for i, joint in np.argwhere(abs(thirds - scores) > _ROUNDING)[:1]:
            raise ValueError(
                f"{places[i]}: a joint's third number is {thirds[i, joint]:g}, but {_SCORES} has "
                f"{scores[i, joint]:g}; {_DEPTH}"
            )
    for i, joint in np.argwhere(thirds > _NO_SCORE)[:1]:
        raise ValueError(
            f"{places[i]}: {thirds[i, joint]:g} is no confidence; keypoints must hold x, y and a "
            f"confidence for each joint. If they are (x, y) pairs, {_CURE}"
        )
    # Logits are negative too, and -1 is a usual mark of a lost joint.
    for i, joint in np.argwhere((thirds < 0) & (thirds != -1))[:1]:
        notes["depth"] = (
            f"{places[i]}: {thirds[i, joint]:g} is read as a confidence, so its joint is missing; "
            f"{_DEPTH}"
        )
    return thirds


def _width(file: Path, entries: list[Any], lists: list[Any], options: Options, notes: Notes) -> int:
    """2 if the lists hold (x, y) pairs; else 3, which is COCO's own form."""
    if nested := [x.shape[1:] for x in lists if x.ndim > 1]:
        return 2 if nested[0] == (2,) else 3
    size = mode([x.size for x in lists if x.size] or [3])  # so that a damaged entry gets the blame
    if size % 2 or (form_of(entries), size) == ("OpenPose", 3 * len(OPENPOSE18.names)):
        return 3
    scores = next(filter(None, (entry.get(_SCORES) for entry in entries)), None)
    for joints in (scores, options.layout and options.layout.names):
        if isinstance(joints, list | tuple) and size / len(joints) in (2, 3):
            return size // len(joints)
    if options.columns == ["x", "y", "confidence"] and size % 3 == 0:
        return 3
    costs = _grouping_costs(np.array([x for x in lists if x.size == size]))
    pairs, triples, fours = (costs.get(width, np.inf) for width in (2, 3, 4))
    # A model remembers `columns` for its arrays, so it does not overrule what is plain to see.
    if triples + _CLEAR < pairs and triples < fours + _CLEAR:
        return 3
    if options.columns == ["x", "y"] or size == 2 * len(COCO17.names):
        return 2
    if fours + _CLEAR < min(pairs, triples):
        raise ValueError(
            f"{file}: keypoints seems to hold 4 numbers for each of {size // 4} joints, not x, y "
            f"and a confidence. If they are {size // 2} (x, y) pairs, {_CURE}"
        )
    if pairs + _CLEAR < triples:
        return 2
    notes["pairs"] = (
        f"{file}: keypoints is read as {size // 3} triples of x, y and a confidence, but could be "
        f"{size // 2} (x, y) pairs; if so, {_CURE}, and else columns='x,y,confidence'"
    )
    return 3


def _grouping_costs(people: Any) -> dict[int, float]:
    """How badly (people, numbers) part into joints of 2, 3 and 4 numbers, for those that divide.

    A person's x are alike, as are the y and the confidences, and a wrong grouping mixes them. The
    cost is a person's mean negative log-likelihood under a Gaussian for each, plus one for each
    parameter. Zeros are left out, since they mark lost joints.
    """
    widths = [width for width in (2, 3, 4) if people.shape[1] % width == 0]
    sizes = np.abs(np.nan_to_num(people))
    if 3 in widths and sizes[:, 2::3].max() <= _FLAGS and sizes.max() > _PIXELS:
        return {3: 0.0}
    values = np.ma.masked_where(sizes == 0, np.nan_to_num(people) / (sizes.max() or 1))
    least = _TIGHTEST * values.var(axis=1).filled(0)[:, None] + 1e-30

    def cost(width: int) -> float:
        joints = values.reshape(len(values), -1, width)
        spreads = np.log(joints.var(axis=1).filled(0) + least)
        return float((joints.count(axis=1) * spreads).sum() / (2 * len(values)) + 2 * width)

    return {width: cost(width) for width in widths}
