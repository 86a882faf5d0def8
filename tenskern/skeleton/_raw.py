"""Raw sequences: their checks and their empty frames."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tenskern._arrays import Sequences, using_backend
from tenskern._engine import library_of, validate
from tenskern.skeleton._layout import Layout

# (frames, joints, coordinates), after any axis of bodies. NaN marks a missing joint.
Poses: TypeAlias = NDArray[Any]


def check_layout(layout: Any) -> None:
    """Refuse anything but a `Layout`."""
    if not isinstance(layout, Layout):
        raise TypeError(f"layout must be a tenskern.skeleton.Layout, got {layout!r}")


def validated(sequences: Sequences, layout: Layout | None = None) -> Iterator[tuple[str, Poses]]:
    """Each sequence's name in messages, and its array of floats, which may hold NaN."""
    if isinstance(sequences, str | bytes) or not isinstance(sequences, Iterable):
        hint = "; pass its .sequences" if hasattr(sequences, "sequences") else ""
        raise TypeError(f"sequences must be a list of arrays, got {type(sequences).__name__}{hint}")
    for i, raw in enumerate(sequences):
        yield f"sequences[{i}]", _checked(f"sequences[{i}]", raw, layout)


def occupied(poses: Poses) -> Any:
    """Which of the (..., joints, coordinates) frames show a joint anywhere but at zero."""
    shown = poses != 0
    if (missing := np.isnan(poses)).any():
        shown &= ~missing.any(axis=-1, keepdims=True)
    return shown.any(axis=(-2, -1))


def _checked(name: str, raw: Any, layout: Layout | None) -> Any:
    if library_of(raw) not in (None, "numpy"):
        raise TypeError(f"{name} must be a NumPy array; call tenskern.backend.to_numpy on it")
    poses: Any = raw
    if not (type(raw) is np.ndarray and raw.dtype.kind == "f" and raw.itemsize <= 8):
        with using_backend("numpy"):
            call, (poses,) = validate(spectral=False, **{name: raw})
            poses = poses if poses is None else call.finish(poses)
    joints = "joints" if layout is None else len(layout.names)
    if np.ndim(poses) not in (3, 4) or joints not in ("joints", poses.shape[-2]):
        raise ValueError(
            f"{name} has shape {np.shape(poses)}, but this layout needs (frames, {joints}, "
            "coordinates), after any axis of bodies; pass a single sequence as [sequence]"
        )
    if not 1 <= poses.shape[-1] <= 3:
        raise ValueError(
            f"{name} has {poses.shape[-1]} coordinates on its last axis, not 2 or 3; move the "
            "axes, or drop any column of confidences"
        )
    if (infinite := np.isinf(poses)).any():
        index = tuple(np.argwhere(infinite)[0])
        raise ValueError(
            f"{name}[{', '.join(map(str, index))}] is {poses[index]}; coordinates must be finite, "
            "or NaN for a missing joint"
        )
    return poses
