"""From an array of numbers to sequences, whichever kind of file held it."""

from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.datasets._formats._limits import check_memory
from tenskern.datasets._formats._options import AXES, Notes, Options
from tenskern.datasets._formats._poses import note_idle_floor, with_gaps
from tenskern.datasets._formats._timeline import Recording, unnumbered
from tenskern.skeleton import MEDIAPIPE_HOLISTIC, MEDIAPIPE_POSE

_MOST_BODIES = 4  # a longer first axis is taken for sequences without a word
_HOLISTIC_WIDTHS, _HANDS = (258, 1662), 2 * 21 * 3
_MEDIAPIPE = ["x", "y", "z", "confidence"]


def split_array(
    name: str,
    array: Any,
    options: Options,
    notes: Notes,
    lengths: Any = None,
    fps: float | None = None,
) -> dict[str, Recording]:
    """The array's sequences, each under `name`, with an index if there are several."""
    if array.dtype.kind not in "iuf" or not array.size:
        raise ValueError(f"{name} holds {array.size} values of {array.dtype}, not coordinates")
    check_memory(name, array.nbytes + 12 * array.size)
    array = array if array.dtype.kind == "f" and array.itemsize <= 8 else array.astype(float)
    if np.isinf(array).any():
        index = np.unravel_index(np.isinf(array).argmax(), array.shape)
        raise ValueError(
            f"{name} is infinite at {list(map(int, index))}; mark a missing joint with NaN"
        )
    axes = options.axes
    if axes is None and (array.ndim < 3 or (array.ndim == 3 and _is_flat(array, options))):
        array, axes = _parted(name, np.atleast_2d(array), options)
    axes = axes or _usual_axes(name, array.shape, lengths is not None, notes)
    columns = _columns(name, array, axes, options)
    array = array.transpose([axes.index(axis) for axis in AXES if axis in axes])
    confidence = array[..., columns.index("confidence")] if "confidence" in columns else None
    if columns not in (["x", "y"], ["x", "y", "z"]):
        array = array[..., [columns.index(axis) for axis in "xyz" if axis in columns]]
    cure = "; if it has some, say where, as in columns='x,y,confidence' (--columns)"
    note_idle_floor(name, confidence, options.floor, notes, cure)
    array = with_gaps(array, confidence, options.floor)
    check_memory(name, 400 * len(array) * ("sequences" in axes))
    items = list(array) if "sequences" in axes else [array]
    if lengths is not None:
        items = _cut(name, items, lengths)
    return {
        f"{name}[{i}]" if len(items) > 1 else name: unnumbered(x, fps) for i, x in enumerate(items)
    }


def _is_flat(array: HostArray, options: Options) -> bool:
    """Whether the last of three axes holds whole frames, and not one joint or one coordinate."""
    first, middle, last = array.shape
    joints = len(options.layout.names) if options.layout else last
    is_turned = {first, middle} in ({joints, 2}, {joints, 3})  # with the frames last
    return last >= 2 * joints and last > len(options.columns or _MEDIAPIPE) and not is_turned


def _parted(name: str, rows: Any, options: Options) -> tuple[Any, list[str]]:
    """(..., frames, numbers) parted into joints, perhaps of two bodies, and its axes."""
    *lead, width = rows.shape
    axes, layout = list(AXES[2:] if rows.ndim == 2 else AXES[:1] + AXES[2:]), options.layout
    if width in _HOLISTIC_WIDTHS and layout == MEDIAPIPE_HOLISTIC and not options.columns:
        # The pose has visibilities, and any face stands between it and the hands.
        pose = rows[..., : 4 * len(MEDIAPIPE_POSE.names)].reshape(*lead, -1, 4)[..., :3]
        return np.concatenate([pose, rows[..., -_HANDS:].reshape(*lead, -1, 3)], axis=-2), axes
    if layout and width == 2 * len(layout.names) * len(options.columns or "xyz"):
        return rows.reshape(*lead, 2, len(layout.names), -1), [*axes[:-2], "bodies", *axes[-2:]]
    return rows.reshape(*lead, -1, len(joint_columns(name, width, options))), axes


def joint_columns(name: object, width: int, options: Options) -> list[str]:
    """What each joint's numbers are, in rows of `width` such as x y z x y z ..."""
    layout, columns = options.layout, options.columns
    if layout is None:
        if columns and width % len(columns) == 0 < width:
            return columns
        raise ValueError(
            f"{name} has {width} numbers a row and no column names such as hip_x, hip_y; give the "
            "layout (--layout), so that they can be parted into joints"
        )
    joints = len(layout.names)
    choices = [columns] if columns else [["x", "y"], ["x", "y", "z"]]
    choices += [_MEDIAPIPE] * (layout.names == MEDIAPIPE_POSE.names and not columns)
    for choice in choices:
        if width == joints * len(choice):
            return choice
    raise ValueError(
        f"{name} has {width} numbers a row, but {joints} joints need "
        f"{' or '.join(str(joints * len(choice)) for choice in choices)}; drop the other columns, "
        "name these as hip_x, hip_y, ..., or list each joint's in columns= (--columns)"
    )


def _usual_axes(name: str, shape: tuple[int, ...], has_lengths: bool, notes: Notes) -> list[str]:
    if len(shape) == 3:
        return list(AXES[2:])
    if len(shape) != 4:
        raise ValueError(
            f"{name} has shape {shape}; give its axes= (--axes), such as {','.join(AXES)} or, for "
            "ST-GCN's arrays, sequences,coordinates,frames,joints,bodies"
        )
    first = 1 < shape[0] <= _MOST_BODIES
    if not has_lengths and (first or shape[1] <= 2 < shape[0]):
        bodies = "bodies,frames" if first else "frames,bodies"
        notes.setdefault(
            "axes",
            f"{name} has shape {shape} and is read as {shape[0]} sequences; give its axes= "
            f"(--axes) as {bodies},joints,coordinates if it holds several bodies, or else as "
            "sequences,frames,joints,coordinates",
        )
    return [AXES[0], *AXES[2:]]


def _columns(name: str, array: HostArray, axes: list[str], options: Options) -> list[str]:
    """What the axis of coordinates holds."""
    sizes = dict(zip(axes, array.shape, strict=False))
    count = sizes["coordinates"] if len(axes) == array.ndim else 0
    if options.columns and count == len(options.columns):
        return options.columns
    if not options.columns and count in (2, 3):
        return list("xyz"[:count])
    if not options.columns and count == 4 and sizes["joints"] == len(MEDIAPIPE_POSE.names):
        fourth = array.take(3, axis=axes.index("coordinates"))
        if not ((fourth < 0) | (fourth > 1)).any():
            return _MEDIAPIPE
    wanted = ", ".join(options.columns) if options.columns else "2 or 3 coordinates"
    raise ValueError(
        f"{name} has shape {array.shape}, which is not ({', '.join(axes)}) with {wanted}; give its "
        "axes= (--axes), or its columns= (--columns) as in x,y,z,confidence. If the last axis "
        "holds whole frames, give the layout (--layout) instead"
    )


def _cut(name: str, items: list[Any], lengths: HostArray) -> list[Any]:
    """`lengths` part one long sequence, or trim the padding from several."""
    frames = items[0].shape[-3]
    if lengths.ndim == 1 and lengths.dtype.kind in "iu" and (lengths > 0).all():
        if len(items) == 1 and sum(lengths.tolist()) == frames:
            return np.split(items[0], np.cumsum(lengths[:-1], dtype=int), axis=-3)
        if len(items) == len(lengths) and lengths.max() <= frames:
            return [x[..., :length, :, :] for x, length in zip(items, lengths, strict=True)]
    raise ValueError(
        f"{name} has {len(items)} x {frames} frames, which the file's lengths do not fit; they "
        "must be positive integers that add up to the frames, or one for each padded sequence. If "
        "it holds bodies, give its axes= (--axes)"
    )
