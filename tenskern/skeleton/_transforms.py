"""Changes of bodies, side and timing. They keep missing joints and empty frames."""

import math
import operator
from typing import Any

import numpy as np

from tenskern._arrays import Sequences, using_backend
from tenskern._engine import ensure_fits, validate
from tenskern._utils import check_int
from tenskern.skeleton._confidences import holds_confidences
from tenskern.skeleton._layout import Layout
from tenskern.skeleton._preparation import lost_as_nan
from tenskern.skeleton._raw import Poses, check_layout, occupied, validated

_ALWAYS_FITS = 2**18  # numbers


def split_bodies(sequences: Sequences) -> tuple[list[Any], Any]:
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
    preprocess : Keeps only the main actor.

    Examples
    --------
    >>> split_bodies([np.ones((2, 9, 15, 3)), np.ones((7, 15, 3))])[1]
    array([0, 0, 1])
    """
    found = []
    for name, poses in _with_gaps(sequences):
        found.append([x for x in (poses if poses.ndim == 4 else [poses]) if occupied(x).any()])
        if not found[-1]:
            raise ValueError(f"{name} has no frame with a body in it; leave it out")
    owners = np.repeat(np.arange(len(found)), [len(tracks) for tracks in found])
    return [track.copy() for tracks in found for track in tracks], owners


def mirror(sequences: Sequences, layout: Layout) -> list[Any]:
    """The same actions done with the other hand: x changes sign, and left and right joints swap.

    A layout without left and right names is only reflected.

    Parameters
    ----------
    sequences
        A list of (frames, joints, coordinates), raw or preprocessed, with or without bodies.
    layout
        Their joints.

    Returns
    -------
    A list of arrays of the same shapes.

    See Also
    --------
    Layout : Its ``mirrored`` lists each joint's partner.

    Examples
    --------
    >>> arms = Layout(["neck", "left_hand", "right_hand"], [(0, 1), (0, 2)], 0)
    >>> mirror([[[[1, 0], [-1, 5], [2, 0]]]], arms)[0].tolist()
    [[[-1.0, 0.0], [-2.0, 0.0], [1.0, 5.0]]]
    """
    check_layout(layout)
    return [mirrored(x, layout) for _, x in _with_gaps(sequences, layout)]


def mirrored(poses: Poses, layout: Layout, axis: int = 0) -> Poses:
    """`mirror` of one clean sequence, along a horizontal `axis`."""
    image = poses.take(layout.mirrored, axis=-2)
    image[..., axis] = 0 - image[..., axis]
    return image


def resample(sequences: Sequences, n_frames: int) -> list[Any]:
    """Stretch every sequence to `n_frames`, interpolating linearly and keeping both ends.

    One frame is repeated; ``n_frames=1`` takes the middle. Beside a missing joint or an empty
    frame the nearer frame is copied, so that no position is blended with a gap.

    Parameters
    ----------
    sequences
        A list of (frames, joints, coordinates), with or without bodies.
    n_frames
        The length of each result; ``numpy.stack`` makes a batch of them.

    Returns
    -------
    A list of (n_frames, joints, coordinates), after any axis of bodies.

    See Also
    --------
    temporal_blocks : Cuts sequences instead of stretching them.

    Examples
    --------
    >>> resample([[[[1, 0]], [[3, 4]]]], 3)[0].tolist()
    [[[1.0, 0.0]], [[2.0, 2.0]], [[3.0, 4.0]]]
    """
    count, named = check_int("n_frames", n_frames), _with_gaps(sequences)
    _check_fits(named, [count] * len(named), copies=6)
    for name, x in named:
        _frame_count(name, x)
    return [resampled(x, count) for _, x in named]


def resampled(poses: Poses, count: int) -> Poses:
    """`resample` of one clean sequence."""
    last = poses.shape[-3] - 1
    times = np.linspace(0, last, count) if count > 1 else np.array([last / 2])
    before, after = np.floor(times).astype(int), np.ceil(times).astype(int)
    share = (times - before)[:, None, None]
    a, b = poses.take(before, axis=-3), poses.take(after, axis=-3)
    blend = a * (1 - share) + b * share
    both = (occupied(a) & occupied(b))[..., None, None]
    both = both & ~np.isnan(blend).any(axis=-1, keepdims=True)
    return np.where(both, blend, np.where(share <= 0.5, a, b)).astype(poses.dtype)


def temporal_blocks(sequences: Sequences, length: int, *, stride: int | None = None) -> list[Any]:
    """Cut every sequence into blocks of `length` consecutive frames.

    Blocks start every `stride` frames until one reaches the end. If that one runs past it, the
    last frame is repeated; so a sequence shorter than `length` gives one block.

    Parameters
    ----------
    sequences
        A list of (frames, joints, coordinates), with or without bodies.
    length
        The frames in a block.
    stride
        By default `length`, so that blocks do not overlap.

    Returns
    -------
    A list of (blocks, length, joints, coordinates), after any axis of bodies.

    See Also
    --------
    resample : Brings whole sequences to one length.

    Examples
    --------
    >>> temporal_blocks([np.ones((20, 15, 3))], 8, stride=4)[0].shape
    (4, 8, 15, 3)
    """
    length = check_int("length", length)
    step = length if stride is None else check_int("stride", stride)
    named = list(validated(sequences))
    frames = [_frame_count(name, x) for name, x in named]
    starts = [range(0, min(max(count - length, 0) + step, count), step) for count in frames]
    _check_fits(named, [len(firsts) * length for firsts in starts], copies=0)
    return [
        x.take(np.add.outer(firsts, np.arange(length)), axis=-3, mode="clip")
        for (_, x), firsts in zip(named, starts, strict=True)
    ]


def _with_gaps(sequences: Sequences, layout: Layout | None = None) -> list[tuple[str, Poses]]:
    """Each sequence's name, and its array with NaN for lost joints. Confidences stay."""
    return [
        (name, lost_as_nan(x, x[..., :2] if holds_confidences(x) else None))
        for name, x in validated(sequences, layout)
    ]


def _check_fits(named: list[tuple[str, Any]], frames: list[int], copies: int) -> None:
    """Refuse results of so many frames, where making one takes `copies` of it in float64."""
    sizes = [math.prod(x.shape[:-3] + x.shape[-2:]) for _, x in named]
    if sum(map(operator.mul, frames, sizes)) < _ALWAYS_FITS:
        return
    sample = named[0][1]
    skeletons = sum(n * math.prod(x.shape[:-3]) for n, (_, x) in zip(frames, named, strict=True))
    doubles = max(n * (copies * size + 2) for n, size in zip(frames, sizes, strict=True))
    with using_backend("numpy"):
        call, _ = validate(spectral=False, sequences=np.ones(1, sample.dtype))
        ensure_fits(call, [(skeletons, *sample.shape[-2:])], doubles * 8 // max(sample.itemsize, 4))


def _frame_count(name: str, x: Any) -> int:
    if not x.shape[-3]:
        raise ValueError(f"{name} has no frames; leave it out")
    return int(x.shape[-3])
