"""Raw sequences: their checks, their bodies and their empty frames."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tenskern._arrays import using_backend
from tenskern._engine import library_of, validate
from tenskern.skeleton._layout import Layout
from tenskern.skeleton._origin import lost_at_origin


def split_bodies(sequences: Any) -> tuple[list[Any], Any]:
    """Make each body a sequence of its own, leaving out those that never appear.

    Parameters
    ----------
    sequences
        A list of (bodies, frames, joints, coordinates) or (frames, joints, coordinates) arrays.

    Returns
    -------
    tracks
        A list of (frames, joints, coordinates), with their missing joints and empty frames.
    owners : (len(tracks),)
        The index in `sequences` that each track came from, ascending. Every index occurs.

    See Also
    --------
    preprocess : Keeps only the first body.

    Examples
    --------
    >>> split_bodies([np.ones((2, 9, 15, 3)), np.ones((7, 15, 3))])[1]
    array([0, 0, 1])
    """
    found = [_tracks(name, x) for name, x in validated(sequences)]
    owners = np.repeat(np.arange(len(found)), [len(tracks) for tracks in found])
    return [track.copy() for tracks in found for track in tracks], owners


def check_layout(layout: Any) -> None:
    """Refuse anything but a `Layout`."""
    if not isinstance(layout, Layout):
        raise TypeError(f"layout must be a tenskern.skeleton.Layout, got {layout!r}")


def validated(sequences: Any, layout: Layout | None = None) -> Iterator[tuple[str, Any]]:
    """Each sequence's name in messages, and its array of floats, which may hold NaN.

    Every function and estimator that takes raw sequences comes through here.
    """
    if isinstance(sequences, str | bytes) or not isinstance(sequences, Iterable):
        hint = "; pass its .sequences" if hasattr(sequences, "sequences") else ""
        raise TypeError(f"sequences must be a list of arrays, got {type(sequences).__name__}{hint}")
    warned = False
    for i, raw in enumerate(sequences):
        name = f"sequences[{i}]"
        poses = _checked(name, raw, layout)
        corner = None if warned else lost_at_origin(poses)
        if corner is not None and corner[occupied(poses)].any():
            warned = True
            warnings.warn(  # always the same text and place, so that Python shows it once
                "some joints lie at exactly (0, 0), the image's corner, and are taken as "
                "positions; if they are missing, mark them: x[(x == 0).all(axis=-1)] = numpy.nan",
                stacklevel=1,
            )
        yield name, poses


def occupied(poses: Any) -> Any:
    """Which of the (..., joints, coordinates) frames show a joint anywhere but at zero."""
    shown = poses != 0
    if (missing := np.isnan(poses)).any():
        shown &= ~missing.any(axis=-1, keepdims=True)
    return shown.any(axis=(-2, -1))


def main_track(name: str, poses: Any) -> Any:
    """The first body that appears, in float64, without its empty frames."""
    track = _tracks(name, poses)[0]
    return track[occupied(track)].astype(np.float64, copy=False)


def _tracks(name: str, poses: Any) -> list[Any]:
    tracks = [body for body in (poses if poses.ndim == 4 else [poses]) if occupied(body).any()]
    if not tracks:
        raise ValueError(f"{name} has no frame with a body in it; leave it out")
    return tracks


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
