"""Checks of what `ActionClassifier` is given. They name a bad item before any work is done."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenskern._arrays import ArrayLike, ItemsLike
from tenskern.learn._action._tracker import tracked
from tenskern.learn._base import to_host
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import Poses, clean_sequences, without_confidences

_FEW_BODIES = 8


def checked_sequences(
    X: ItemsLike, layout: Layout, coordinates: int | None, *, fitted: bool = True
) -> list[Poses]:
    """Clean, tracked arrays, with the model's `coordinates` if it is `fitted`, or all alike."""
    if not (sequences := clean_sequences(to_host(X), layout, coordinates=coordinates)):
        raise ValueError("X is empty; pass at least one sequence")
    wanted = coordinates if fitted else sequences[0].shape[-1]
    for i, x in enumerate(sequences):
        if x.shape[-1] != wanted:
            raise ValueError(
                f"sequences[{i}] has {x.shape[-1]} coordinates, but the first training sequence "
                f"has {wanted}; make all 2-D or all 3-D"
            )
    return [tracked(x) for x in sequences]


def frames_of(take: ArrayLike, layout: Layout, coordinates: int) -> Sequence[Any]:
    """A take's frames, each of which `checked_frame` has yet to check.

    A list holds frames, unless it holds a few long tracks of one shape. An array has bodies before
    frames, unless that would make many bodies that are seen for a moment.
    """
    if isinstance(take, list | tuple):
        shapes = {_shape(x) for x in take}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 3 or shape[0] <= len(take):
            return take
    poses = _poses("sequence", take, ("frames", len(layout.names), coordinates))
    return list(poses if poses.shape[1] <= _FEW_BODIES < len(poses) else poses.swapaxes(0, 1))


def checked_frame(frame: ArrayLike, layout: Layout, coordinates: int) -> Poses | None:
    """A copy of one frame as (bodies, joints, coordinates), or None if it has no body."""
    if _is_nobody(frame):
        return None
    usual = type(frame) is np.ndarray and frame.shape[1:] == (len(layout.names), coordinates)
    if usual and frame.dtype.kind == "f" and not np.isinf(frame).any():
        return frame.astype(np.float64)
    bodies = _poses("frame", frame, (len(layout.names), coordinates)).astype(np.float64)
    if bodies.shape[-1] != coordinates:
        return without_confidences("frame", bodies)
    return bodies


def stacked(frames: Sequence[Any]) -> Any:
    """Checked frames as (bodies, frames, joints, coordinates); None if all are empty."""
    if not (shapes := [frame.shape for frame in frames if frame is not None]):
        return None
    take = np.full((max(shapes)[0], len(frames), *shapes[0][1:]), np.nan)
    for i, frame in enumerate(frames):
        if frame is not None:
            take[: len(frame), i] = frame
    return take


def checked_weights(sample_weight: ArrayLike, count: int) -> Any:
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


def _is_nobody(frame: ArrayLike) -> bool:
    """Whether it is None, or a tracker's empty list or array, such as YOLO's (1, 0, 51)."""
    return frame is None or 0 in _shape(frame)


def _shape(x: Any) -> tuple[int, ...]:
    """That of an array, or the lengths along the first items of nested lists."""
    if not isinstance(x, list | tuple):
        return tuple(getattr(x, "shape", ()))
    return (len(x), *(_shape(x[0]) if x else ()))


def _poses(name: str, x: Any, shape: tuple[Any, ...]) -> Any:
    """An array of numbers whose last axes are `shape`, after an axis of bodies.

    Two coordinates may be followed by a confidence.
    """
    expected = f"({', '.join(map(str, shape))}), after any axis of bodies"
    try:
        poses = np.asarray(to_host(x))
    except ValueError:
        raise ValueError(f"{name} must be one array of shape {expected}") from None
    if poses.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be an array of numbers, with NaN for a missing joint")
    tails = [shape[-2:], *[(shape[-2], 3)] * (shape[-1] == 2)]
    if poses.ndim - len(shape) not in (0, 1) or poses.shape[-2:] not in tails:
        raise ValueError(f"{name} has shape {poses.shape}, but this model needs {expected}")
    if np.isinf(poses).any():
        raise ValueError(f"{name} holds infinity; coordinates must be finite, or NaN if missing")
    return poses[None] if poses.ndim == len(shape) else poses
