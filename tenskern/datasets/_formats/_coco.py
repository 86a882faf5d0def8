"""Keypoint results in COCO's form, as AlphaPose, Detectron2 and MMPose write them."""

from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._formats._json import stacked, triples_at
from tenskern.datasets._formats._keys import coded
from tenskern.datasets._formats._poses import Poses, row_codes
from tenskern.datasets._formats._text import natural_key

_NO_SCORE = 100  # above any percentage or logit: a pixel, from pairs that are cut into triples


def entries_in(content: Any) -> list[Any] | None:
    """The list of results, or an annotation file's, if its first entry has keypoints."""
    entries = content.get("annotations") if isinstance(content, dict) else content
    first = entries[0] if isinstance(entries, list) and entries else None
    return entries if isinstance(first, dict) and {"keypoints", "image_id"} & {*first} else None


def coco_poses(file: Path, entries: list[Any]) -> Poses:
    """A frame for each image id, in natural order. Entries that share an id are its people."""
    people = [triples_at(f"{file}, entry {i}", x, "keypoints") for i, x in enumerate(entries)]
    for i, entry in enumerate(entries):
        if not isinstance(image := entry.get("image_id"), str | int | float):
            raise ValueError(f"{file}, entry {i}: image_id is {image!r:.60}, not a name or number")
    size = max(map(len, people))
    people = stacked(file, [x if len(x) else np.full((size or 1, 3), np.nan) for x in people])
    for i, joint in np.argwhere(people[..., 2] > _NO_SCORE)[:1]:
        raise ValueError(
            f"{file}, entry {i}: {people[i, joint, 2]:g} is no confidence; keypoints must hold x, "
            "y and a confidence for each joint"
        )
    images, names = coded([str(entry["image_id"]) for entry in entries])
    order = sorted(range(len(names)), key=lambda i: natural_key(names[i]))
    clip, clip_names = coded([str(entry.get("video_id")) for entry in entries])
    frame = row_codes(clip, np.argsort(order)[images])

    # Without its tracker AlphaPose writes an idx too, but the same for all, or a new one each time.
    ids = [entry.get("track_id", entry.get("idx")) for entry in entries]
    body = coded(list(map(str, ids)))[0]
    tracked = all(isinstance(x, int | float | str) for x in ids)
    tracked = tracked and body.max() < row_codes(frame, body).max() == len(entries) - 1
    return Poses(
        people[..., :2],
        people[..., 2],
        frame,
        body,
        clip,
        bodies="tracked" if tracked else "untracked",
        clip_names=clip_names,
        zero_is_lost=True,
    )
