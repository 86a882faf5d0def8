"""From raw joint positions to what the descriptors expect."""

from typing import Any

import numpy as np

from tenskern.backend._call import admit, library_of
from tenskern.backend._ops import using_backend
from tenskern.backend._values import check_finite
from tenskern.skeleton._layout import Layout


def preprocess(sequences: Any, layout: Layout) -> list[Any]:
    """Prepare raw sequences for `tenskern.descriptors.sck`.

    Frames that are all zeros, where the tracker lost the body, are dropped. In the others the
    layout's centre joint moves to the origin and, if the layout has reference bone lengths,
    every bone takes its length while keeping its direction. A bone of no length stays so.

    Parameters
    ----------
    sequences
        A list of (frames, joints, coordinates) NumPy arrays, or one array of them.
    layout
        Their joints.

    Examples
    --------
    >>> leg = Layout(["hip", "knee"], [(0, 1)], 0, bone_lengths=[0.5])
    >>> preprocess([[[[1, 1], [1, -3]], [[0, 0], [0, 0]]]], leg)
    [array([[[ 0. ,  0. ],
            [ 0. , -0.5]]])]
    """
    if not isinstance(layout, Layout):
        raise TypeError(f"layout must be a tenskern.skeleton.Layout, got {layout!r}")
    walk = layout.walk()
    with using_backend("numpy"):
        return [_normalized(f"sequences[{i}]", x, layout, walk) for i, x in enumerate(sequences)]


def _normalized(name: str, raw: Any, layout: Layout, walk: list[tuple[int, int, int]]) -> Any:
    if library_of(raw) not in (None, "numpy"):
        raise TypeError(f"{name} must be a NumPy array; call tenskern.backend.to_numpy on it")
    call, (poses,) = admit(spectral=False, **{name: raw})
    if poses.ndim != 3 or poses.shape[1] != len(layout.names):
        raise ValueError(
            f"{name} has shape {poses.shape}, but this layout needs (frames, {len(layout.names)}, "
            "coordinates); pass a single sequence as [sequence]"
        )
    check_finite(name, poses)
    poses = poses[poses.any(axis=(1, 2))].astype(np.float64)
    if not len(poses):
        raise ValueError(f"{name} has no frame with a body in it; leave it out")
    if layout.bone_lengths is None or not walk:
        return call.finish(poses - poses[:, [layout.centre]])

    near, far, index = np.array(walk).T
    bones = poses[:, far] - poses[:, near]
    lengths = np.linalg.norm(bones, axis=2, keepdims=True)
    bones *= np.array(layout.bone_lengths)[index, None] / np.where(lengths > 0, lengths, 1)
    rebuilt = np.zeros_like(poses)
    for step in range(len(walk)):
        rebuilt[:, far[step]] = rebuilt[:, near[step]] + bones[:, step]
    return call.finish(rebuilt)
