"""The many forms in which pose estimators list the people they found, as one list of entries.

An entry is one person under COCO's keys, with its place in the file under "where". A frame that
shows nobody has one entry without keypoints. "is_flat" says that its file is in a 2-D form.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._formats._json import array_in, floats, list_at
from tenskern.datasets._formats._rows import rows_of, table_lines
from tenskern.datasets._formats._text import first_bytes, parse_json
from tenskern.skeleton import COCO17, Layout

Entry = dict[str, Any]

_PEOPLE = ("people", "bodies", "instances", "detections")  # OpenPose, AlphaPose, MMPose, scripts
_KEYPOINTS = ("keypoints", "pose_keypoints_2d", "pose_keypoints", "joints", "landmarks")
_FRAME = ("image_id", "frame_id", "frame", "frame_index", "frame_idx", "frame_number")
_KEPT = ("keypoint_scores", "track_id", "idx", "video_id")
_SAME_PERSON = 0.15  # of a person's extent; two people of one frame lie farther apart
# Ultralytics' save_txt begins a line with a class and a box in fractions of the image.
SAVED_TXT = re.compile(rb"\d{1,3}( [01](\.\d+)?| \d(\.\d+)?e-\d+){4}( -?\d[-\d.e]*){4,}")
_SAVED_CSV = re.compile(rb"(?i)keypoints.*\{['\"]+x['\"]+: \[", re.DOTALL)


def is_saved_text(file: Path, layout: Layout | None = None) -> bool:
    """Whether Ultralytics' ``to_csv`` wrote it, or its ``save_txt`` for the layout's joints."""
    start = first_bytes(file)
    if file.suffix.lower() == ".txt" and (line := SAVED_TXT.match(start)):
        return bool(_width(line[0].decode().split(), layout))
    return bool(_SAVED_CSV.search(start))


def content_of(file: Path, layout: Layout | None = None) -> Any:
    """A JSON file's content, or that which ``to_json`` would give for Ultralytics' text."""
    if file.suffix.lower() == ".json":
        return parse_json(file)
    lines = table_lines(file)
    heading = next((x for x in lines if "keypoints" in x.lower()), None)
    if heading is None:
        rows = rows_of(file, lines, " ")
        return [_saved_line(f"{file}, line {x.line}", x.cells, layout) for x in rows]
    separator, people = max(",;\t|", key=heading.count), []
    names, *others = rows_of(file, [""] * (at := lines.index(heading)) + lines[at:], separator)
    for line, cells, _ in others:
        person = {name.lower(): x for name, x in zip(names.cells, cells, strict=False) if x}
        try:
            person["keypoints"] = json.loads(person["keypoints"].replace("'", '"'))
        except (KeyError, RecursionError, ValueError):
            raise ValueError(f"{file}, line {line}: the keypoints are damaged or cut") from None
        people.append(person)
    return people


def _width(cells: list[str], layout: Layout | None) -> int:
    """The 2 or 3 numbers that each joint has in a line, or 0 if the line is of other joints.

    A line is a class, a box, the keypoints, and perhaps the box's confidence and a track's id.
    """
    width, more = divmod(len(cells) - 5, len((layout or COCO17).names))
    return width if width in (2, 3) and more <= 1 + cells[-1].isdecimal() else 0


def _saved_line(where: str, cells: list[str], layout: Layout | None) -> Entry:
    numbers, joints = floats(cells[5:]), len((layout or COCO17).names)
    if numbers is None or not (width := _width(cells, layout)):
        raise ValueError(
            f"{where}: expected a class, a box and 2 or 3 numbers for each of {joints} joints, but "
            f"found {len(cells)} fields; is the line cut short?"
        )
    columns = numbers[: joints * width].reshape(joints, width).T.tolist()
    track = int(numbers[-1]) if len(numbers) > joints * width and cells[-1].isdecimal() else None
    keypoints = dict(zip(("x", "y", "visible"), columns, strict=False))
    return {"box": None, "keypoints": keypoints, "track_id": track}


def entries_in(file: Path, content: Any) -> list[Entry] | None:
    """The entries of a file's content, or None if it lists no people."""
    if isinstance(content, dict):
        listed = _first(content, ("annotations", "instance_info", "frames"))
        if content and all(isinstance(x, dict) and {*_PEOPLE} & {*x} for x in content.values()):
            listed = [x | {"image_id": name} for name, x in content.items()]
        is_array = "people" not in content and any(array_in(content, key) for key in content)
        if is_array and not isinstance(listed, list):
            return None
        content = listed if isinstance(listed, list) else [content]
    first: Any = next(filter(None, content), None) if isinstance(content, list) else None
    sample: Any = first[0] if isinstance(first, list) else first
    if first is not sample and _first(sample, ("x",)) is not None:  # frames of bare keypoints
        return entries_in(file, [{"keypoints": item} for item in content])
    if not (isinstance(sample, dict) and {*_PEOPLE, *_KEYPOINTS, "image_id"} & {*sample}):
        return [{"where": str(file), "image_id": 0, "keypoints": []}] if content == [] else None
    entries, numbered = [], _first(sample, _FRAME) is not None
    for i, item in enumerate(content):
        where, people = f"{file}, entry {i}", item if isinstance(item, list) else [item]
        if isinstance(item, dict) and (key := next((x for x in _PEOPLE if x in item), None)):
            people = list_at(where, item, key)
        for person in people or [{"keypoints": []}]:
            image = _first(item, _FRAME, _first(person, _FRAME)) if numbered else i
            entry = _entry(where, person, is_cmu="bodies" in item)
            entries.append(entry | {"image_id": image, "is_flat": "image_id" in item})
    if not numbered and first is sample and {"box", "bbox"} & {*sample}:
        _number_frames(entries)
    return entries


def _entry(where: str, person: Any, *, is_cmu: bool) -> Entry:
    key = next((x for x in _KEYPOINTS if isinstance(person, dict) and x in person), "keypoints")
    if is_ultralytics := isinstance(columns := _first(person, (key,)), dict):
        names = ["x", "y"] + ["visible"] * (columns.get("visible") is not None)
        if (values := floats([columns.get(name) for name in names])) is None or values.ndim != 2:
            raise ValueError(f"{where}: keypoints must hold equally long lists of numbers: {names}")
    points = values.T.tolist() if is_ultralytics else list_at(where, person, key)
    form = "OpenPose" if key.startswith("pose") or (is_cmu and key == "joints") else "COCO"
    form = "objects" if points and isinstance(points[0], dict) else form
    entry = {"where": where, "keypoints": points, "form": "Ultralytics" if is_ultralytics else form}
    return entry | {name: person[name] for name in _KEPT if name in person}


def _number_frames(entries: list[Entry]) -> None:
    """Results without frames are one frame's, until an id or nearly the same pose comes again."""
    frame, shown = 0, list[tuple[Any, Any]]()
    for entry in entries:
        pose, track = floats(entry["keypoints"]), entry.get("track_id")
        if pose is None or pose.ndim != 2 or not pose.size:
            pose = np.zeros((1, 2))
        pose = pose[:, :2]
        near = _SAME_PERSON * np.ptp(pose, axis=0).max()
        alike = (x.shape == pose.shape and np.median(abs(x - pose).max(1)) < near for _, x in shown)
        if any(alike) if track is None else any(track == other for other, _ in shown):
            frame, shown = frame + 1, []
        entry["image_id"], shown = frame, [*shown[-100:], (track, pose)]
        entry["unnumbered"] = True


def _first(parent: Any, keys: tuple[str, ...], default: Any = None) -> Any:
    """The value under the first of the keys that an object has."""
    return next((parent[x] for x in keys if isinstance(parent, dict) and x in parent), default)
