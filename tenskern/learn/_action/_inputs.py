"""Checks of what `ActionClassifier` is given. They name a bad item before any work is done."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenskern.learn._base import to_host
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import occupied, validated


def checked_sequences(X: Any, layout: Layout, coordinates: int | None = None) -> list[Any]:
    """The sequences as host arrays, each with somebody in it."""
    sequences = []
    for name, x in validated(to_host(X), layout):
        if not occupied(x).any():
            raise ValueError(f"{name} has no frame with a body in it; leave it out")
        coordinates = coordinates or x.shape[-1]
        if x.shape[-1] != coordinates:
            raise ValueError(
                f"{name} has {x.shape[-1]} coordinates, but the first training sequence has "
                f"{coordinates}; make all 2-D or all 3-D"
            )
        sequences.append(x)
    if not sequences:
        raise ValueError("X is empty; pass at least one sequence")
    return sequences


def checked_take(sequence: Any, layout: Layout, coordinates: int) -> Any:
    """One sequence as (bodies, frames, joints, coordinates). It may show nobody."""
    if isinstance(sequence, list | tuple) and any(map(_is_nobody, sequence)):
        frames = [checked_frame(frame, layout, coordinates) for frame in sequence]
        take = stacked(frames)
        return np.empty((0, len(frames), len(layout.names), coordinates)) if take is None else take
    return _poses("sequence", sequence, ("frames", len(layout.names), coordinates))


def checked_frame(frame: Any, layout: Layout, coordinates: int) -> Any:
    """A copy of one frame as (bodies, joints, coordinates), or None if it has no body."""
    if _is_nobody(frame):
        return None
    bodies = _poses("frame", frame, (len(layout.names), coordinates))
    return bodies.astype(np.float64) if len(bodies) else None


def stacked(frames: Sequence[Any]) -> Any:
    """Checked frames as (bodies, frames, joints, coordinates); None if all are empty."""
    if not (shapes := [frame.shape for frame in frames if frame is not None]):
        return None
    take = np.full((max(shapes)[0], len(frames), *shapes[0][1:]), np.nan)
    for i, frame in enumerate(frames):
        if frame is not None:
            take[: len(frame), i] = frame
    return take


def checked_weights(sample_weight: Any, count: int) -> Any:
    """One weight for each sequence. The median of those that are not zero is 1."""
    if sample_weight is None:
        return np.ones(count)
    weights = np.asarray(to_host(sample_weight), dtype=np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but there are {count} sequences; give one "
            "for each"
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("sample_weight must be finite, not negative, and not all zero")
    weights = np.broadcast_to(weights / weights.max(), count)
    usual = np.median(weights[weights > 0])
    # Beyond these limits a weight changes no score, and would only overflow the solver.
    return np.clip(weights, 1e-12 * usual, 1e3 * usual) / usual * (weights > 0)


def _is_nobody(frame: Any) -> bool:
    """Whether it is None, or a tracker's empty list, perhaps made into an array."""
    if isinstance(frame, list | tuple):
        return not frame
    return frame is None or getattr(frame, "shape", None) == (0,)


def _poses(name: str, x: Any, shape: tuple[Any, ...]) -> Any:
    """An array of numbers whose last axes are `shape`, after an axis of bodies."""
    expected = f"({', '.join(map(str, shape))}), after any axis of bodies"
    try:
        poses = np.asarray(to_host(x))
    except ValueError:
        raise ValueError(f"{name} must be one array of shape {expected}") from None
    if poses.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be an array of numbers, with NaN for a missing joint")
    if poses.ndim - len(shape) not in (0, 1) or poses.shape[-2:] != shape[-2:]:
        raise ValueError(f"{name} has shape {poses.shape}, but this model needs {expected}")
    if np.isinf(poses).any():
        raise ValueError(f"{name} holds infinity; coordinates must be finite, or NaN if missing")
    return poses[None] if poses.ndim == len(shape) else poses
