"""The order of a table's joints: the layout's, an earlier table's, or their own."""

import re
from collections.abc import Sequence
from pathlib import Path

from tenskern.datasets._formats._options import Options
from tenskern.skeleton import COCO17, MEDIAPIPE_HAND, MEDIAPIPE_HOLISTIC, MEDIAPIPE_POSE, Layout
from tenskern.skeleton._internal import joint_keys, misplaced

# The parts of MediaPipe Holistic's output, and the joints of its layout as tables number them.
PARTS = {"pose": 33, "left hand": 21, "right hand": 21, "face": 0}
_HOLISTIC = [f"{part} {i}" for part, count in PARTS.items() for i in range(count)]


def arranged(file: Path, joints: list[str], options: Options) -> list[str]:
    """The joints as `_ordered` puts them, or as an earlier file with the same names had them."""
    joints = _ordered(file, joints, options.layout)
    if tuple(joints) in options.orders:
        return joints
    for order, earlier in options.orders.items():
        if set(order) == set(joints):
            return list(order)
        if len(order) == len(joints) and (name := misplaced(joints, order)):
            raise ValueError(
                f"{file} and {earlier} name different joints, and have {name!r} in different "
                "places; give both the same names"
            )
    options.orders[tuple(joints)] = file
    return joints


def known_layout(
    joints: list[str], coordinates: int, *, scored: bool, of_hands: bool
) -> Layout | None:
    """The layout whose joints a table names in any spelling, or numbers as one tracker does."""
    if joints == _HOLISTIC:
        return MEDIAPIPE_HOLISTIC
    likely = {
        MEDIAPIPE_POSE: coordinates == 3 and scored,
        MEDIAPIPE_HAND: coordinates == 3 and of_hands,
        COCO17: coordinates == 2 and scored,
    }
    for layout in (x for x in (*likely, MEDIAPIPE_HOLISTIC) if len(x.names) == len(joints)):
        if likely.get(layout) if _numbers_of(joints) else _keys(joints) == _keys(layout.names):
            return layout
    return None


def _numbers_of(joints: Sequence[str]) -> list[int] | None:
    """The numbers of joints that have nothing else to tell them apart, as in kp0, kp1, ..."""
    matches = [re.fullmatch(r"(\D*)(\d+)(\D*)", joint) for joint in joints]
    if all(matches) and len({(match[1], match[3]) for match in matches if match}) == 1:
        return [int(match[2]) for match in matches if match]
    return None


def _keys(joints: Sequence[str]) -> list[frozenset[str]]:
    """`joint_keys` without the words that all share, as in PoseLandmark.NOSE."""
    keys = joint_keys(joints)
    shared = frozenset.intersection(*keys) - {"left", "right"} if len(keys) > 1 else frozenset()
    return [key - shared for key in keys]


def _ordered(file: Path, joints: list[str], layout: Layout | None) -> list[str]:
    """The joints in the layout's order if it names them, else by their numbers or as they come."""
    parts = {joint.rstrip("0123456789").strip() for joint in joints}
    fits = layout is None or layout.names == MEDIAPIPE_HOLISTIC.names
    if fits and len(parts) > 1 and parts.issubset(PARTS) and parts.isdisjoint(joints):
        return _HOLISTIC
    wanted = joint_keys(layout.names) if layout else []
    for keys in (joint_keys(joints), _keys(joints)) if layout else ():
        known = dict(zip(keys, joints, strict=True))
        if len(known) == len(joints) and all(name in known for name in wanted):
            return [known[name] for name in wanted]
    if numbers := _numbers_of(joints):
        by_number = dict(zip(numbers, joints, strict=True))
        joints = [joint for _, joint in sorted(zip(numbers, joints, strict=True))]
        low, high = min(numbers), max(numbers)
        if low in (0, 1) and high - low + 1 == len(wanted) > len(by_number) == len(joints):
            spelt = re.sub(r"\d+", "{}", joints[0])  # a joint that is never seen has no rows
            joints = [by_number.get(i, spelt.format(i)) for i in range(low, high + 1)]
    if layout is None:
        return joints
    bare = [" ".join(sorted(key)) for key in _keys(joints)]
    if len(joints) != len(wanted) or any(misplaced(x, layout.names) for x in (joints, bare)):
        named = zip(layout.names, wanted, strict=True)
        absent = next((name for name, key in named if key not in known), None)
        raise ValueError(
            f"{file} has {len(joints)} joints, which are not the layout's {len(wanted)} in order, "
            f"and none is named {absent!r}; use the layout's names, or another layout"
        )
    return joints
