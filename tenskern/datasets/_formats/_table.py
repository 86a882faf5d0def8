"""The one reader of tables, whether a row holds a frame or a joint."""

import re
from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.datasets._formats._arrays import joint_columns
from tenskern.datasets._formats._header import Header, parse_header, plain
from tenskern.datasets._formats._joints import PARTS, arranged, known_layout
from tenskern.datasets._formats._keys import Keys, coded, row_keys, row_seconds
from tenskern.datasets._formats._limits import check_memory
from tenskern.datasets._formats._options import CONFIDENCE_WORDS, Notes, Options
from tenskern.datasets._formats._poses import Poses, row_codes
from tenskern.datasets._formats._sheet import MISSING, Sheet
from tenskern.datasets._formats._timeline import RATE_NAMES, stated_rate
from tenskern.skeleton import COCO17, Layout

_NO_COORDINATES = ("frame", "time", "body", "subject", "clip", "index", "label")
_UNSEEN = 0.01  # YOLO gives a confidence below this to the joints that it has made up
_REPEATS = (
    "repeats, so the column may hold a class's number or the frame of several people; add a row of "
    "headings that calls it label, clip or frame"
)
_PACKED = re.compile(r"[(\[]+ *[-+]?[\d.]+[,; ]+[-+]?[\d.]")  # a list or a tuple in one cell


def read_table(sheet: Sheet, options: Options, notes: Notes) -> tuple[Poses, Layout | None]:
    """Any table of poses, and the layout that it suggests. Doubts go into `notes`."""
    file = sheet.file
    n_joints = None if options.layout is None else len(options.layout.names)
    unnamed = [f"column {i + 1}" for i in range(sheet.width)]
    header = (
        parse_header(file, sheet.headings, n_joints)
        if sheet.headings
        else Header(unnamed, list(unnamed))
    )
    named = bool(header.points)
    sheet.check_widths(min((min(axes.values()) for axes in header.points.values()), default=0))
    if not named:
        _name_columns(sheet, header, options)
    bodies = list(dict.fromkeys(body for body, _ in header.points))
    joints = list(dict.fromkeys(joint for _, joint in header.points))
    if named and not header.is_long:
        joints = arranged(file, joints, options)
    coordinates, confidence = _values(sheet, header, bodies, joints, options.floor)

    joint = codes = None
    if header.is_long:
        codes, joints, joint = _joint_rows(sheet, header, coordinates, options, notes)
    keys = row_keys(sheet, header, codes, notes)
    _note_the_rest(sheet, header, keys, notes)

    frame, body, clip = keys.frame, keys.body, keys.clip
    names = {name.replace(" ", "_"): i for i, name in enumerate(header.names)}
    fps = sheet.fps or stated_rate({x: sheet.values(names[x])[0] for x in RATE_NAMES if x in names})
    seconds = row_seconds(sheet, header)
    if seconds is None and fps and "sub frame" in header.names:  # Vicon's frame 1 is time 0
        seconds = (frame - 1) / fps
    if any(bodies):  # they stand side by side, and `_values` has given each a row
        frame, body, clip, joint, seconds = (
            x if x is None else x.repeat(len(bodies)) for x in (frame, body, clip, joint, seconds)
        )
        beside = np.tile(np.arange(len(bodies)), len(sheet))
        body = beside if body is None else body * len(bodies) + beside
    of_hands = any("hand" in x for x in header.names)
    scored = confidence is not None and not header.is_deeplabcut  # its users number their own
    layout = known_layout(joints * named, coordinates.shape[-1], scored=scored, of_hands=of_hands)
    if layout == COCO17 and scored and not options.floor:
        coordinates[(confidence > 0) & (confidence < _UNSEEN)] = np.nan
    poses = Poses(
        coordinates,
        confidence,
        frame,
        body,
        clip,
        joint,
        n_joints=len(joints),
        bodies=keys.bodies,
        clip_names=keys.clip_names,
        seconds=seconds,
        fps=fps,
    )
    return poses, layout


def _name_columns(sheet: Sheet, header: Header, options: Options) -> None:
    """Part the numbers of a table that does not name its coordinates into the layout's joints."""
    known = {i for role in _NO_COORDINATES for i in header.roles[role]}
    rest = [i for i in range(sheet.width) if i not in known]
    if not any(header.roles[role] for role in ("frame", "time")):
        while len(rest) > 2 and _is_text(sheet, rest[0]):
            header.roles["clip"].append(rest.pop(0))
        while len(rest) > 2 and _is_text(sheet, rest[-1]):
            rest.pop()
        if len(rest) > 2 and not _fits(len(rest), options) and _fits(len(rest) - 1, options):
            times = sheet.values(rest[0])
            if len(sheet) > 1 and (times == times[0]).all():  # a class's number
                rest.pop(0)
            elif _is_clock(times, restarts=bool(header.roles["clip"])):
                if (same := times[1:] == times[:-1]).any() and not header.roles["clip"]:
                    raise sheet.fault(same.argmax() + 1, rest[0], _REPEATS)
                counts = (times == np.round(times)).all() and np.isin(times + 1, times).any()
                role = header.names[rest[0]] = "frame" if counts else "time"
                header.roles[role].append(rest.pop(0))
    for column in (i for i in rest if _PACKED.match(sheet.cell(0, i))):
        cure = "give each coordinate a column of its own, as hip_x, hip_y"
        raise sheet.fault(0, column, f"holds several numbers; {cure}")
    columns = joint_columns(sheet.file, len(rest), options)
    for place, column in enumerate(rest):
        joint, entry = divmod(place, len(columns))
        header.points.setdefault(("", str(joint)), {})[columns[entry]] = column


def _is_text(sheet: Sheet, column: int) -> bool:
    values = sheet.values(column)
    words = re.search(r"^[^#\n]*[^\W\d_]", sheet.cell(0, column))
    return bool(words and np.isinf(values[0]) and not np.isfinite(values).any())


def _fits(width: int, options: Options) -> bool:
    try:
        joint_columns("", width, options)
    except ValueError:
        return False
    return options.layout is not None


def _is_clock(times: HostArray, *, restarts: bool) -> bool:
    """Whether a column rises as frame numbers and times do."""
    if not np.isfinite(times).all():
        return False
    falls = times[1:] < times[:-1]
    return bool(2 * falls.sum() < len(times) if restarts else not falls.any())


def _values(
    sheet: Sheet, header: Header, bodies: list[str], joints: list[str], floor: float
) -> tuple[Any, Any]:
    """(rows * bodies, joints, 2 or 3) coordinates, and their confidences or None."""
    check_memory(sheet.file, 100 * len(sheet) * len(bodies) * len(joints))
    points = [header.points.get((body, joint), {}) for body in bodies for joint in joints]
    axes = "xyz" if any("z" in point for point in points) else "xy"
    present = [i for i, point in enumerate(points) if point]
    for i in present:
        for axis in (axis for axis in axes if axis not in points[i]):
            joint = joints[i % len(joints)] or "the joints"
            raise ValueError(f"{sheet.file} has no column for the {axis} of {joint}")
    values = sheet.numbers([points[i][axis] for i in present for axis in axes])
    coordinates = values.reshape(len(sheet), -1, len(axes))
    if len(present) < len(points):
        coordinates = np.full((len(sheet), len(points), len(axes)), np.nan)
        coordinates[:, present] = values.reshape(len(sheet), -1, len(axes))
    coordinates = coordinates.reshape(-1, len(joints), len(axes))

    columns = {i: point["confidence"] for i, point in enumerate(points) if "confidence" in point}
    if not columns and (shared := header.roles["confidence"]):
        if not (header.is_long or floor):  # a detection's score says nothing of a joint at zero
            return coordinates, None
        words = {i: header.names[i].split() for i in shared}  # kp_conf beats the detection's conf
        best = min(shared, key=lambda i: (-len(words[i]), CONFIDENCE_WORDS.index(words[i][-1])))
        columns = dict.fromkeys(present, best)
    if not columns:
        return coordinates, None
    confidence = np.full((len(sheet), len(points)), np.nan)
    parse = sheet.numbers if floor else sheet.parsed  # without a threshold, text does no harm
    confidence[:, list(columns)] = parse(list(columns.values()))
    confidence[np.isinf(confidence)] = np.nan
    return coordinates, confidence.reshape(-1, len(joints))


def _joint_rows(
    sheet: Sheet, header: Header, coordinates: Any, options: Options, notes: Notes
) -> tuple[Any, list[str], Any]:
    """A number for each row's joint, the joints in their order, and each row's place among them."""
    columns = header.roles["joint"]
    if not columns:
        loose = [i for role in ("id", "label", "index") for i in header.roles[role]]
        counts = {i: len(set(sheet.texts(i))) for i in loose if header.names[i]}
        columns += sorted(counts, key=lambda i: (counts[i] == len(sheet), -counts[i]))[:1]
        if not columns or counts[columns[0]] == 1:
            return _joints_in_turn(sheet, header, options)
        header.roles["id"] = [i for i in header.roles["id"] if i not in columns]
    spelt = {i: coded(sheet.texts(i)) for i in columns}
    numbered = [i for i in columns if all(x.isdecimal() or not x for x in spelt[i][1])]
    column = max(columns, key=lambda i: (len(spelt[i][1]), i not in numbered))
    codes, spellings = spelt[column]
    words = (i for i in range(sheet.width) if plain(sheet.cell(0, i)) in PARTS)
    for part in (i for i in words if numbered and {*map(plain, {*sheet.texts(i)})}.issubset(PARTS)):
        if len({*sheet.texts(part)}) > 1:  # each part numbers its joints afresh
            pairs = zip(sheet.texts(part), sheet.whole_numbers(numbered[0]), strict=True)
            codes, spellings = coded([f"{name} {number}" for name, number in pairs])
            header.roles = {role: [i for i in x if i != part] for role, x in header.roles.items()}
            header.roles["joint"].append(part)
    merged, names = coded(["" if x.lower() in MISSING else plain(x) for x in spellings])
    codes = merged[codes]
    if "" in names:
        nameless = (codes == names.index("")) & ~np.isnan(coordinates).all(axis=(1, 2))
        for row in np.flatnonzero(nameless)[:1]:
            raise sheet.fault(row, column, "names no joint")
    if numbered and column not in numbered:
        rank = sheet.values(numbered[0])[np.unique(codes, return_index=True)[1]]
        listed = np.argsort(rank, kind="stable").tolist()
    else:
        listed = _as_listed(sheet, header, codes)
    if not (found := [names[i] for i in listed if names[i]]):
        raise sheet.fault(0, column, "names no joint")
    joints = arranged(sheet.file, found, options)
    if others := sorted(set(found) - set(joints)):
        notes["joints"] = f"{sheet.file}: left out {others[:20]}, which the layout lacks"
    places = {name: i for i, name in enumerate(joints)}
    return codes, joints, np.array([places.get(name, -1) for name in names])[codes]


def _joints_in_turn(sheet: Sheet, header: Header, options: Options) -> tuple[Any, list[str], Any]:
    """The same, where no column names the joints, so that they must come in the layout's order."""
    clocks = header.roles["frame"] + header.roles["time"]
    runs = np.array(sheet.texts(clocks[0]) if clocks else [""] * len(sheet))
    count = len(options.layout.names) if options.layout else int(len({*runs} - {""}) == len(runs))
    if not count or len(sheet) % count or (runs[::count] != runs.reshape(-1, count).T).any():
        raise ValueError(
            f"{sheet.file} has a joint a row, so it needs the columns frame and joint, or a layout "
            f"(--layout) whose joints its {len(sheet)} rows list in turn"
        )
    codes = np.arange(len(sheet)) % count
    return codes, [str(i) for i in range(count)], codes


def _as_listed(sheet: Sheet, header: Header, codes: HostArray) -> list[int]:
    """The joints in the order of the fullest frame, since the first may lack a joint's row."""
    places = [i for role in ("frame", "time", "body", "clip") for i in header.roles[role][:1]]
    owners = row_codes(np.zeros(len(sheet)), *(coded(sheet.texts(i))[0] for i in places))
    fullest = codes[owners == np.bincount(owners).argmax()]
    return list(dict.fromkeys([*fullest.tolist(), *range(codes.max() + 1)]))


def _note_the_rest(sheet: Sheet, header: Header, keys: Keys, notes: Notes) -> None:
    """Name the columns that were not understood and that could change what the rows mean."""
    known = keys.used | {i for axes in header.points.values() for i in axes.values()}
    known |= {*header.roles["aside"], *header.roles["confidence"]}
    known |= {*header.roles["joint"]} if header.is_long else set()
    joints = {joint for _, joint in header.points}
    doubtful = list(header.set_aside)
    for column in (i for i in range(sheet.width) if i not in known):
        cells = [cell for cell in sheet.texts(column) if cell.lower() not in MISSING]
        if (count := len(set(cells))) < 2:
            continue
        values, name = sheet.values(column), header.names[column]
        values = values[~np.isnan(values)]
        if np.isinf(values).any() or (values == np.round(values)).all():
            suspect = count < len(cells)  # it sorts the rows into groups
        else:  # it may be a depth or a confidence
            beside = header.is_long or name.rpartition(" ")[0] in joints
            suspect = beside or (values.min() >= 0 and values.max() <= 1)
        doubtful += [header.shown[column] or f"column {column + 1}"] * bool(suspect)
    if doubtful:
        more = f" and {len(doubtful) - 5} more" if len(doubtful) > 5 else ""
        notes["columns"] = (
            f"{sheet.file}: ignored the column {', '.join(repr(x[:60]) for x in doubtful[:5])}"
            f"{more}; if it tells bodies, clips or frames apart, or holds a z or a confidence, "
            "name it so"
        )
