"""Checked access to the parts of a JSON file, and JSON that is one array of numbers."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.datasets._formats._arrays import split_array
from tenskern.datasets._formats._options import Notes, Options
from tenskern.datasets._formats._timeline import stated_rate


def list_at(where: object, parent: Any, key: str) -> list[Any]:
    """The list that an object must have under `key`."""
    if not isinstance(parent, dict) or not isinstance(parent.get(key), list):
        raise ValueError(f"{where}: expected an object with the list {key!r}, got {parent!r:.60}")
    return parent[key]


def whole_at(where: object, parent: Any, key: str) -> int:
    """The whole number that an object must have under `key`."""
    value = parent.get(key) if isinstance(parent, dict) else None
    if not re.fullmatch(r"-?\d{1,15}(\.0)?", str(value)):
        raise ValueError(f"{where}: {key} must be a whole number, got {value!r:.60}")
    return int(float(str(value)))


def numbers_at(where: object, parent: Any, key: str) -> Any:
    """The flat list of finite numbers that an object must have under `key`, with NaN for null."""
    items = list_at(where, parent, key)
    if (values := floats(items)) is not None and values.ndim == 1:
        return values
    index = next(i for i, x in enumerate(items) if isinstance(x, list) or floats(x) is None)
    raise ValueError(f"{where}: {key}[{index}] is {items[index]!r:.60}, not a finite number")


def stacked(name: object, people: list[Any]) -> Any:
    """(people, joints, numbers), where all must have the same joints."""
    if len(sizes := sorted({len(person) for person in people})) > 1:
        raise ValueError(
            f"{name} mixes skeletons of {' and '.join(map(str, sizes[:5]))} joints; keep one "
            "model's output"
        )
    return np.array(people) if people else np.empty((0, 1, 3))


def array_in(content: Any, key: str | None) -> Any:
    """The nested list that is the content, or lies under `key`, or is an object's only one."""
    if isinstance(content, dict):
        lists = [x for name, x in content.items() if key in (None, name) and _is_nested(x)]
        return lists[0] if len(lists) == 1 else None
    return content if _is_nested(content) else None


def read_json_array(file: Path, content: Any, options: Options, notes: Notes) -> dict[str, Any]:
    """The sequences in a file for which `array_in` finds a list."""
    items = array_in(content, options.key)
    if (array := floats(items)) is None:
        raise ValueError(f"{file}: {_first_flaw(items)}")
    fps = stated_rate(content) if isinstance(content, dict) else None
    return split_array(str(file), array, options, notes, fps=fps)


def _is_nested(x: Any) -> bool:
    return bool(isinstance(x, list) and x and isinstance(x[0], list))


def floats(items: Any) -> Any:
    """The items as one array, with NaN for null; None if they make none, or one is infinite."""
    try:
        values = np.array(items, dtype=float)
    except (OverflowError, TypeError, ValueError):
        return None
    return None if np.isinf(values).any() else values


def _first_flaw(items: list[Any], path: str = "") -> str:
    """Why nested lists are not one array of finite numbers."""
    shape = None
    for i, item in enumerate(items):
        here = f"{path}[{i}]"
        if (values := floats(item)) is None:
            if isinstance(item, list):
                return _first_flaw(item, here)
            return f"{here} is {item!r:.60}, not a finite number"
        if shape not in (None, values.shape):
            return (
                f"{here} has shape {values.shape}, but {path}[0] has {shape}; the lists must make "
                "one array, with null for each missing coordinate"
            )
        shape = values.shape
    return "its lists are nested too deeply to be an array"
