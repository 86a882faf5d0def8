"""What each column of a table holds, going by its headings."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tenskern.datasets._formats._options import CONFIDENCE_WORDS
from tenskern.skeleton._internal import words_of

_XYZ = ("x", "y", "z")
_BARE = frozenset({*_XYZ, "w", *CONFIDENCE_WORDS})
_LONGEST_NAME = 200
_UNIT = re.compile(r"[(\[]\s*(m|cm|mm|px|pixels?|s|sec|ms|%)\s*[)\]]$", re.IGNORECASE)
_TWO_WORDS = re.compile(r"\b(confidence|conf|visibility|presence) (score|value|level)\b")
_AXIS_LAST = re.compile(r"(?:(.+) |(.*\d)|)([xyz])")
_AXIS_FIRST = re.compile(r"([xyz])(?: (.+)|(\d+))")
_AXIS_WITHIN = re.compile(r"(.+) ([xyz]) ?(\d+|m|cm|mm|px|pixels?|norm|world|pos|position|coord)")

_ID = r"( ?(id|index|idx|ind|number|num|no|nr))"
_PERSON = "body|person|people|track|individual|animal|player|skeleton|instance|human|mouse"
_ROLES = {
    role: re.compile(pattern)
    for role, pattern in {
        "frame": rf"frames?({_ID}| count)?",
        "time": r"(frame |elapsed )?(t|time( ?stamp)?s?|seconds?|secs?|ms|millis(econds)?|"
        r"date ?time)( ?(s|sec|secs|seconds|ms|msec|us|ns))?",
        "body": rf"({_PERSON}|track(ing|er|let)|object|detection|hand)({_ID}| ?name)?|"
        rf"(pose|obj|det){_ID}|individuals|handedness|hand (label|side|type)|pid",
        "subject": rf"(subject|participant|patient|performer|actor|user)({_ID}| ?name)?",
        "clip": r"((video|image|img|source|frame) ?)?(video|vid|clip|sequence|seq|take|trial|"
        r"recording|file|source|path|image|img|session|camera|cam|view|repetition|rep|sample)"
        rf"({_ID}| ?name| ?path)?|frame name",
        "joint": r"(joint|key ?point|landmark|kp|kpt|lm|marker|node|body ?part|point|part)s?"
        rf"({_ID}| ?name| type| label)?",
        "index": r"|index|idx|unnamed \d+|row|coords",
        "label": r"(label|class|action|activity|gesture|category|target)( id| name)?",
        "id": r"id|name",
        "confidence": rf"((keypoint|landmark|joint|kp|kpt) )?({'|'.join(CONFIDENCE_WORDS)})",
        # These never change what a row means.
        "aside": r"sub ?frame|fps|frame rate|((image|img|frame|video) )?(w|h|width|height)|area|"
        r".*\b(b?box|angles?|velocity|vel|speed|acceleration|acc|xmin|ymin|xmax|ymax)\d?\b.*|"
        r"(person|instance|detection|det|track|tracking|pose) (score|conf|confidence)",
    }.items()
}
_KEYS = ("frame", "time", "body", "clip")
_BODY_PREFIX = re.compile(rf"((?:{_PERSON}|subject|actor|p|id) ?\d+) (.+)")
# Coordinates under these words are not a joint's place, or are a second version of it.
_NO_PLACE = frozenset({
    "vel", "velocity", "acc", "accel", "acceleration", "gyro", "rot", "rotation", "orientation",
    "quat", "quaternion",
})  # fmt: skip
_VERSIONS = frozenset({
    "world", "norm", "normalized", "normalised", "px", "pixel", "pixels", "image", "img", "screen",
})  # fmt: skip
# Under these alone they belong to whichever joint the row names.
_ANY_JOINT = _VERSIONS | {
    "kp", "kpt", "keypoint", "landmark", "joint", "pos", "position", "coord", "coordinate", "m",
    "cm", "mm",
}  # fmt: skip

Point = tuple[str, str]  # a body, or "" if the columns name none, and a joint


@dataclass
class Header:
    """The columns of a table, by what they hold.

    Attributes
    ----------
    shown, names
        Each column's heading as the file has it, and as lower-case words.
    points
        The column of each axis of each joint, and under "confidence" that of its confidence.
    roles
        The other columns that are understood, under "frame", "time", "body", "clip" and so on.
    set_aside
        Coordinates that are left out, such as velocities beside positions.
    is_long
        Whether a row holds one joint.
    is_deeplabcut
        Whether its rows of headings are labelled as DeepLabCut's are.
    """

    shown: list[str]
    names: list[str]
    points: dict[Point, dict[str, int]] = field(default_factory=dict)
    roles: dict[str, list[int]] = field(default_factory=lambda: {role: [] for role in _ROLES})
    set_aside: list[str] = field(default_factory=list)
    is_long: bool = False
    is_deeplabcut: bool = False


def plain(name: str) -> str:
    """A name as lower-case words, without its unit. Vicon's X' is a velocity."""
    name = _UNIT.sub("", name[:_LONGEST_NAME])
    words = words_of(re.sub(r"^([XYZ])'+$", r"velocity \1", name))
    return _TWO_WORDS.sub(r"\1", " ".join(words))


def unmerged(cells: list[str]) -> list[str]:
    """A row or a column with each empty cell as the one before: a merged cell is saved once."""
    last = ""
    return [last := cell or last for cell in cells]


def names_axes(cells: list[str]) -> bool:
    """Whether a row names an x and a y."""
    names = [plain(cell) for cell in cells if "x" in cell.lower() or "y" in cell.lower()]
    parts = {_parted(name) for name in _unglued(names)}
    return any(axis == "x" and (joint, "y") in parts for joint, axis in parts)


def parse_header(file: Path, headings: list[list[str]], n_joints: int | None) -> Header:
    """Understand the rows above a table, for a layout of `n_joints` if one is given."""
    at = max((i for i, row in enumerate(headings) if names_axes(row)), default=None)
    if at is None:
        at = max(range(len(headings)), key=lambda i: (sum(map(bool, headings[i])), -i))
    rows = [[plain(cell) for cell in _unmangled(row)] for row in headings]
    side = rows[at].index("coords") if "coords" in rows[at] else 0
    labelled = {row[side]: row for row in rows[:at]}
    header = Header(headings[at], rows[at], is_deeplabcut="bodyparts" in labelled)
    bodies = [""] * len(header.names)
    if header.is_deeplabcut:
        header.names = _under(unmerged(labelled["bodyparts"]), rows[at])
        bodies = unmerged(labelled.get("individuals", bodies))
    elif _repeats(rows[at]):
        others = [*reversed(range(at)), *range(at + 1, len(rows))][:8]
        others.sort(key=lambda i: not any(map(str.isalpha, "".join(rows[i][2:]))))  # ids last
        header.names, used = _grouped(rows[at], [rows[i] for i in others])
        if len(used) == 1:
            bodies = _subjects(unmerged(headings[others[used[0]]]))
        elif used and not _NO_PLACE.intersection(rows[others[used[0]]]):  # bodies over joints
            bodies = unmerged(rows[others[used[1]]])
    if not any(_parted(name)[1] for name in header.names if name not in _XYZ):
        header.names = _unglued(header.names)
    below = [row for row in rows[at + 1 :] if not any(row[len(row) // 2 :])]  # pandas' index names
    for column, name in enumerate([] if header.is_deeplabcut else header.names):
        near = below if name else [*reversed(rows[:at]), *below]  # a name may stand in another row
        header.names[column] = next((x[column] for x in near if _role(x[column]) in _KEYS), name)

    rest = _find_points(file, header, bodies)
    for column in _find_confidences(header, bodies, rest):
        if role := _role(header.names[column]):
            header.roles[role].append(column)
    _keep_joints(header, n_joints)
    if len(header.points) != n_joints and not any(bodies):
        _part_bodies(header)
    return header


def _role(name: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if pattern.fullmatch(name)), None)


def _parted(name: str) -> tuple[str, str]:
    """The joint and the axis in a column's plain name; no axis if it is not a coordinate."""
    if match := _AXIS_LAST.fullmatch(name):
        return match[1] or match[2] or "", match[3]
    if match := _AXIS_FIRST.fullmatch(name):
        return match[2] or match[3], match[1]
    if match := _AXIS_WITHIN.fullmatch(name):
        return f"{match[1]} {match[3]}", match[2]
    return name, ""


def _unglued(row: list[str]) -> list[str]:
    """The names with hipx as "hip x", where hipy stands too: thorax is no coordinate."""
    names = set(row)
    stems = {name[:-1] for name in row if name.endswith("x") and f"{name[:-1]}y" in names}
    return [
        f"{name[:-1]} {name[-1]}".strip() if name[:-1] in stems and name[-1:] in _XYZ else name
        for name in row
    ]


def _unmangled(row: list[str]) -> list[str]:
    """Without the .1, .2, ... that pandas adds to repeated names."""
    names = set(row)
    parts = (cell.rpartition(".") for cell in row)
    return [a if a and a in names and b.isdecimal() else a + dot + b for a, dot, b in parts]


def _under(groups: list[str], names: list[str]) -> list[str]:
    pairs = zip(groups, names, strict=True)
    return [
        f"{group} {name}".strip() if name.removeprefix("velocity ") in _BARE else name
        for group, name in pairs
    ]


def _repeats(names: list[str]) -> int:
    """How many coordinates' names are repeats."""
    axes = [name for name in names if _parted(name)[1]]
    return len(axes) - len(set(axes))


def _grouped(names: list[str], others: list[list[str]]) -> tuple[list[str], tuple[int, ...]]:
    """x, y, x, y, ... told apart by one or two `others`, which are returned, or by counting."""
    groups = [unmerged(row) for row in others]
    for i, group in enumerate(groups):
        if not _repeats(joined := _under(group, names)):
            return joined, (i,)
    for near, far in itertools.combinations(range(len(groups)), 2):
        both = [f"{a} {b}" for a, b in zip(groups[far], groups[near], strict=True)]
        if not _repeats(joined := _under(both, names)):
            return joined, (near, far)
    for i, group in enumerate(groups):  # hip_x, hip_y, hip_x, hip_y under the names of people
        pairs = zip(group, names, strict=True)
        if not _repeats(joined := [f"{a} {b}" if _parted(b)[1] else b for a, b in pairs]):
            return joined, (i, i)
    seen = Counter[str]()
    counted = []
    for name in names:
        counted.append(f"{name} {seen[name]}" if name in _BARE else name)
        seen[name] += 1
    return counted, ()


def _subjects(markers: list[str]) -> list[str]:
    """Each column's subject, if Vicon's "subject:marker" gives several the same markers."""
    owned: dict[str, set[str]] = {}
    for subject, colon, marker in (name.partition(":") for name in markers):
        if colon:
            owned.setdefault(subject, set()).add(marker)
    alike = len(owned) > 1 and len(set(map(frozenset, owned.values()))) == 1
    return [plain(name.partition(":")[0]) if alike and ":" in name else "" for name in markers]


def _find_points(file: Path, header: Header, bodies: list[str]) -> list[int]:
    """Fill in the coordinates, and return the other columns."""
    rest = []
    for column, (body, name) in enumerate(zip(bodies, header.names, strict=True)):
        if body and not header.is_deeplabcut:
            name = header.names[column] = name.removeprefix(f"{body} ")
        joint, axis = _parted(name)
        if not axis:
            rest.append(column)
        elif header.points.setdefault((body, joint), {}).setdefault(axis, column) != column:
            raise ValueError(f"{file}: two columns are named {name!r}; rename one")
    return rest


def _find_confidences(header: Header, bodies: list[str], columns: list[int]) -> list[int]:
    """Fill in the joints' confidences, and return the other columns."""
    rest, ranks = [], dict[Point, int]()
    for column in columns:
        name = header.names[column]
        for rank, word in enumerate(CONFIDENCE_WORDS):
            forms = (name.removesuffix(word), name.removeprefix(word), name.replace(f" {word}", ""))
            points = ((bodies[column], form.strip()) for form in forms if form != name)
            if point := next((x for x in points if x in header.points and x[1]), None):
                if rank < ranks.get(point, len(CONFIDENCE_WORDS)):
                    ranks[point], header.points[point]["confidence"] = rank, column
                header.roles["aside"].append(column)
                break
        else:
            rest.append(column)
    return rest


def _keep_joints(header: Header, n_joints: int | None) -> None:
    """Take boxes, velocities and second versions out of the points, and tell a long table."""
    if not (joints := dict.fromkeys(joint for _, joint in header.points)):
        return
    boxes = _boxes(set(joints), header.names)
    others = {joint for joint in joints if _NO_PLACE.intersection(joint.split())}
    if header.is_deeplabcut:  # it lists nothing but body parts
        boxes = others = set()
    kept = [joint for joint in joints if joint not in boxes | others] or list(joints)
    generic = [joint for joint in kept if _ANY_JOINT.issuperset(joint.split())]
    header.is_long = kept == [""] or bool(header.roles["joint"] and (generic == kept or "" in kept))
    header.is_long |= generic == kept and len(kept) == 1 and n_joints != 1
    if header.is_long:
        kept = ["" if "" in kept else kept[0]]
    plainest = {_without(joint, _VERSIONS): joint for joint in sorted(kept, key=len, reverse=True)}
    wanted = set(plainest.values())
    for point in list(header.points):
        lone = point[0] == "single" and header.is_deeplabcut  # DeepLabCut's points of the arena
        if point[1] not in wanted or lone:
            is_solid, columns = "z" in header.points[point], header.points.pop(point).values()
            header.roles["aside"] += columns
            header.set_aside += [header.names[min(columns)]] * (point[1] not in boxes or is_solid)


def _without(name: str, words: frozenset[str]) -> str:
    return " ".join(word for word in name.split() if word not in words)


def _boxes(joints: set[str], names: list[str]) -> set[str]:
    """Those of the joints that are the corners or the centre of a detector's box."""
    boxes = {joint for joint in joints if re.search(r"\bb?box\b", joint)}
    boxes |= {"min", "max"} if {"min", "max"} <= joints else set()
    numbered = {joint for joint in joints if joint.isdecimal()}
    boxes |= numbered if numbered == {"1", "2"} else set()
    if {"w", "h"} <= {*names} or {"width", "height"} <= {*names}:
        boxes |= {"center", "centre", "c"} | ({""} if len(joints - boxes) > 3 else set())
    return boxes


def _part_bodies(header: Header) -> None:
    """Make bodies of person1_hip and person2_hip."""
    matches = [_BODY_PREFIX.fullmatch(joint) for _, joint in header.points]
    parted = [(match[1], match[2]) for match in matches if match]
    bodies, joints = ({x[i] for x in parted} for i in range(2))
    if len(bodies) > 1 and len(bodies) * len(joints) == len(parted) == len(matches):
        header.points = dict(zip(parted, header.points.values(), strict=True))
