"""What the commands that read users' own files share: options, paths, layouts and values."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenskern import skeleton
from tenskern.datasets._internal import parse_json, skeleton_files
from tenskern.skeleton import Layout

_RECORDED = ("key", "axes", "columns", "min_confidence")
_LAYOUTS = {
    "msr-action3d": skeleton.MSR_ACTION3D,
    "kinect-v1": skeleton.KINECT_V1,
    "florence3d": skeleton.FLORENCE3D,
    "ntu": skeleton.NTU_RGBD,
    "ui-prmd": skeleton.UI_PRMD,
    "coco17": skeleton.COCO17,
    "openpose18": skeleton.OPENPOSE18,
    "openpose25": skeleton.OPENPOSE25,
    "mediapipe-pose": skeleton.MEDIAPIPE_POSE,
    "mediapipe-hand": skeleton.MEDIAPIPE_HAND,
    "mediapipe-holistic": skeleton.MEDIAPIPE_HOLISTIC,
}


class _Default(float):
    """A flag's default, told apart from the same number typed by the user."""


def add_reading(parser: argparse.ArgumentParser, usual_layout: str) -> None:
    """Add --layout and the `reading_options`."""
    add = parser.add_argument_group("reading").add_argument
    add(
        "--layout",
        help=f"{', '.join(_LAYOUTS)}, or a JSON file of names, bones and centre (default: "
        f"{usual_layout})",
    )
    add("--key", help="the array, table or sheet to take from each file that holds several")
    add("--axes", help="the axes of arrays, such as bodies,frames,joints,coordinates")
    add("--columns", help="what each joint's numbers are in arrays, such as y,x,confidence")
    add(
        "--min-confidence",
        type=float,
        default=_Default(0),
        help="joints whose confidence is not above it are missing; it warns if a file has none",
    )


def reading_options(
    options: argparse.Namespace, remembered: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """How files are read: the keywords of `read_sequences` but the layout, as JSON values.

    A model stores this record. Pass it back as `remembered` to read new files in the same way;
    a flag that the user gives replaces its entry.
    """
    record: dict[str, Any] = {"key": None, "axes": None, "min_confidence": 0.0}
    record |= {name: x for name, x in (remembered or {}).items() if name in _RECORDED}
    given = {name: getattr(options, name, None) for name in _RECORDED}
    return record | {name: x for name, x in given.items() if not isinstance(x, _Default | None)}


def parsed(text: str) -> Any:
    """A word of the command line as a number or a bool, if it is one."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return {"true": True, "false": False}.get(text.lower(), text)


def input_files(paths: list[Path], layout: str | None, *others: Path | None) -> list[Path]:
    """The files to read, without a layout that lies among them. The `others` hold no poses."""
    known = [Path(x) for x in (layout, *others) if x is not None]
    files = [file for path in paths for file in skeleton_files(path, known)]
    if layout is None or not Path(layout).is_file():
        return files
    return [file for file in files if not file.samefile(layout)]


def chosen_layout(name: str | None) -> Layout | None:
    """The layout that --layout names."""
    if name is None or name.lower() in _LAYOUTS:
        return _LAYOUTS[name.lower()] if name else None
    if not Path(name).is_file():
        raise ValueError(f"--layout takes {', '.join(_LAYOUTS)} or a JSON file; got {name!r}")
    fields = parse_json(Path(name))
    try:
        return Layout(**fields)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a layout of names, bones and centre: {error}") from None


def stated_coordinates(options: argparse.Namespace) -> int | None:
    """3 if --columns has said what each column is, so that none is taken for a confidence."""
    return 3 if options.columns else None


def star_layout(joints: int) -> Layout:
    """Stands in for an unknown layout, so that gaps can be filled."""
    return Layout([str(i) for i in range(joints)], [(0, i) for i in range(1, joints)], 0)
