"""From raw joint positions to what the descriptors expect."""

from dataclasses import replace
from typing import Any

import numpy as np

from tenskern._arrays import HostArray, Sequences
from tenskern._utils import check_choice
from tenskern.skeleton._gaps import bridged, filled
from tenskern.skeleton._layout import Layout
from tenskern.skeleton._preparation import clean_sequences, main_track
from tenskern.skeleton._tree import Tree, binary_unit
from tenskern.skeleton._vertical import check_vertical, ground_axes, turned, vertical_axis

_PERIODS = ("frame", "sequence")
_SCALES = ("auto", "body", "skeleton", "extent")


def preprocess(
    sequences: Sequences,
    layout: Layout,
    *,
    centre: str | None = "frame",
    bones: bool = True,
    align: str | None = None,
    scale: str | None = "auto",
    vertical: int | None = None,
    coordinates: int | None = None,
) -> list[Any]:
    """Prepare raw sequences for the descriptors.

    Whatever the options, the main actor is kept of several bodies (`split_bodies` keeps them all),
    empty frames are dropped, and missing joints are filled in. The main actor is the body that is
    seen longest and moves most, or the first of several that are about as active.

    A joint is missing if it is NaN, or lies on a tracker's sentinel, such as (0, 0) or (-1, -1) in
    an image or (0, 0, 0) far from the body. It follows its parent at an offset interpolated in
    time, or sits on it if never seen. A missing centre joint follows the nearest joint in view; of
    a left and a right one it takes the first in the layout's bones. Infinity, or a sequence that
    shows no body, is an error.

    Parameters
    ----------
    sequences
        A list of (frames, joints, coordinates) or (bodies, frames, joints, coordinates) NumPy
        arrays in any unit, or one array of them.
    layout
        Their joints.
    centre
        "frame" moves the layout's centre joint to the origin in every frame. "sequence" moves
        its mean there, which keeps the body's travel. None leaves it.
    bones
        Give every bone the layout's reference length, if it has them, keeping its direction. A
        bone of no length stays so. The centre's path is scaled with the body.
    align
        Turn the body about the vertical until the vector from the left of `Layout.hips` to the
        right lies along x (along y, if x is up): in every "frame", or on average over the
        "sequence". 2-D sequences have no depth to turn through, and stay as they are. A frame whose
        hips coincide, seen from above, takes the heading of the neighbouring frames.
    scale
        "body" frees each sequence of its unit: the body gets the size of the layout's reference
        bones or, if there are none, is scaled as by "skeleton". That divides by the longest chain
        of bones from the centre, at their median lengths. "extent" divides by the largest magnitude
        of a coordinate, which fits the sequence into [-1, 1] exactly but depends on the action.
        None does not scale. "auto" is "body", or None if `centre` is None.
    vertical
        The axis that `align` turns about: 0, 1 or 2. By default it is told from the bodies of all
        the sequences together, and is y unless they clearly stand along another.
    coordinates
        2 if a third column holds confidences, which are then dropped, and 3 if it is a depth. By
        default that is told from the values of all the sequences together.

    Returns
    -------
    A list of finite (frames, joints, coordinates) arrays, each in its input's dtype, or in
    float64 for integers.

    References
    ----------
    Vemulapalli, Arrate and Chellappa, CVPR 2014.

    Examples
    --------
    >>> leg = Layout(["hip", "knee"], [(0, 1)], 0, bone_lengths=[0.5])
    >>> preprocess([[[[1, 1], [1, -3]], [[0, 0], [0, 0]]]], leg)
    [array([[[ 0. ,  0. ],
            [ 0. , -0.5]]])]
    """
    tree = Tree(layout)
    for option, value, words in (
        ("centre", centre, _PERIODS),
        ("align", align, _PERIODS),
        ("scale", scale, _SCALES),
    ):
        if value is not None:
            check_choice(option, value, words)
    if scale == "auto":
        scale = None if centre is None else "body"
    if vertical is not None:
        check_vertical(vertical)
    hips = layout.hips if align else None
    if align and hips is None:
        raise ValueError(
            f"align={align!r} needs joints named left_hip and right_hip, or another left and "
            "right pair, and this layout has none; name them, or pass align=None"
        )
    reference = np.array(layout.bone_lengths)[tree.index] if bones and layout.bone_lengths else None
    clean = clean_sequences(sequences, layout, coordinates=coordinates)
    ground = ground_axes(vertical_axis(clean if align else [], layout, vertical))
    usual_size = tree.reach(np.array(layout.bone_lengths)[tree.index]) if layout.bone_lengths else 1

    def prepare(track: HostArray) -> Any:
        unit = binary_unit(track)
        poses = filled(track / unit, tree)
        path = poses[:, [tree.centre]]
        shape = poses - path
        if centre is not None:
            path = np.zeros_like(path) if centre == "frame" else path - path.mean(axis=0)
        if reference is not None:
            vectors, lengths = tree.bones(poses)
            shape = tree.chains @ (vectors * (reference / (lengths + (lengths == 0)))[..., None])
            if centre != "frame":
                size = tree.reach(np.median(lengths, axis=0))
                path = path * (tree.reach(reference) / size if size else unit)
            unit = 1.0
        if hips is not None and poses.shape[2] == 3:
            shape, path = _aligned(shape, path, hips, ground, each=align == "frame")
        elif centre is None and reference is None:
            shape, path = poses, 0.0  # exactly as they came
        poses = shape + path
        if scale is None or (scale == "body" and reference is not None):
            return poses * unit
        size = 0 if scale == "extent" else tree.size(poses)
        poses = poses / (size or np.abs(poses).max() or 1)
        return poses * usual_size if scale == "body" else poses

    return [prepare(main_track(x)).astype(x.dtype, copy=False) for x in clean]


def estimate_bone_lengths(sequences: Sequences, layout: Layout) -> Layout:
    """`layout` with reference bone lengths measured on these sequences, in their unit.

    A bone's length is the median over the sequences of its median over the frames that show both
    its ends. Left and right bones share their mean, so that a mirrored copy gets the same bones.
    A bone that is never seen, or has no length, gets a billionth of the longest.

    Parameters
    ----------
    sequences
        A list of (frames, joints, coordinates) arrays, with or without bodies. Use training data
        only.
    layout
        Their joints.

    Returns
    -------
    A new `Layout`, whose `bone_lengths` has one entry for each bone.

    See Also
    --------
    preprocess : Gives bones these lengths.

    Examples
    --------
    >>> leg = Layout(["hip", "knee"], [(0, 1)], 0)
    >>> estimate_bone_lengths([[[[1, 1], [4, 5]]]], leg).bone_lengths
    (5.0,)
    """
    tree, medians = Tree(layout), []
    for x in clean_sequences(sequences, layout):
        track = main_track(x)
        unit = binary_unit(track)
        medians.append(unit * _median(tree.bones(track / unit)[1]))
    if not medians:
        raise ValueError("sequences is empty; pass at least one sequence")
    lengths = np.empty(len(layout.bones))
    lengths[tree.index] = _median(np.array(medians))
    partners, place = layout.mirrored, {frozenset(bone): i for i, bone in enumerate(layout.bones)}
    twins = [
        place.get(frozenset((partners[a], partners[b])), i) for i, (a, b) in enumerate(layout.bones)
    ]
    lengths = np.nan_to_num(_median(np.stack([lengths, lengths[twins]])))
    if len(lengths) and not lengths.any():
        raise ValueError("sequences show no bone of any length, so there is nothing to measure")
    return replace(layout, bone_lengths=np.maximum(lengths, 1e-9 * lengths.max(initial=0)).tolist())


def _median(values: HostArray) -> Any:
    """Each column's median over the entries that are not NaN, or NaN, without a warning."""
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])
    count = np.count_nonzero(~np.isnan(values), axis=0)
    return ordered[(count - 1) // 2, columns] / 2 + ordered[count // 2, columns] / 2


def _aligned(
    shape: Any, path: Any, hips: tuple[int, int], ground: tuple[int, int], *, each: bool
) -> tuple[Any, Any]:
    """The joints about the centre, and the centre's path, both turned. The path turns as one."""
    across = (shape[:, hips[1]] - shape[:, hips[0]])[:, ground]
    if not (apart := across.any(axis=1)).all():
        across = bridged(across, apart)
    headings = np.arctan2(across[:, 1], across[:, 0])
    mean = np.arctan2(np.sin(headings).sum(), np.cos(headings).sum())
    middle = path.mean(axis=0)
    return (
        turned(shape, headings[:, None] if each else mean, ground),
        turned(path - middle, mean, ground) + middle,
    )
