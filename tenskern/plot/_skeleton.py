"""Pictures of a skeleton sequence."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from tenskern._arrays import ArrayLike, HostArray, using_backend
from tenskern._engine import check_finite, validate
from tenskern._utils import check_int, check_number, check_positive
from tenskern.plot._arguments import axes, evenly, on_host
from tenskern.skeleton import MEDIAPIPE_HAND, Layout
from tenskern.skeleton._internal import check_layout, depth_axis, joint_words, occupied

if TYPE_CHECKING:
    from tenskern.learn._internal import Explanation

_COLOURS = {"left": "tab:blue", "right": "tab:orange"}
_MIDLINE = "0.3"


def skeleton_strip(
    sequence: ArrayLike,
    layout: Layout,
    *,
    n_frames: int = 8,
    azimuth: float = 30.0,
    vertical: int = 1,
    downward: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw evenly spaced frames of a sequence side by side, above their numbers.

    The left side is blue and the right orange, and bodies after the first are pale. Empty frames
    are passed over, and a missing joint takes its bones with it. Each frame is centred in its
    place, so that the strip shows heights but not sideways travel.

    Parameters
    ----------
    sequence : (frames, joints, coordinates) or (bodies, frames, joints, coordinates)
        Raw or preprocessed, in 2-D or 3-D, in any unit.
    layout
        Names the joints, and the bones between them.
    n_frames
        How many frames to draw, at most.
    azimuth
        In 3-D, the degrees to turn about the vertical: across the page runs
        ``x cos(azimuth) + depth sin(azimuth)``.
    vertical
        The vertical axis of 3-D data: 1 for y, 2 for z.
    downward
        Whether that axis points down. By default it does in 2-D, as in an image, and in the 3-D
        output of trackers that keep the image's y, such as MediaPipe.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1, noise=0.005)
    >>> ax = skeleton_strip(data.sequences[0], data.layout)

    See Also
    --------
    skeleton_animation : The sequence in motion.
    """
    points = _projected(sequence, layout, azimuth, vertical, downward)
    return _strip(points, layout, n_frames, ax)[0]


def skeleton_animation(
    sequence: ArrayLike,
    layout: Layout,
    *,
    fps: float = 30.0,
    azimuth: float = 30.0,
    vertical: int = 1,
    downward: bool | None = None,
    ax: Axes | None = None,
) -> FuncAnimation:
    """Play a sequence, frame by frame, before a camera that stands still.

    It returns the animation, since Matplotlib stops one that nothing refers to. Keep it while
    ``pyplot.show()`` runs, write it with ``.save("clip.gif")``, or show ``.to_jshtml()`` in a
    notebook. Until it plays, the Axes hold the first frame that has a body.

    Parameters
    ----------
    sequence : (frames, joints, coordinates) or (bodies, frames, joints, coordinates)
        Raw or preprocessed, in 2-D or 3-D, in any unit.
    layout : Layout
        Names the joints, and the bones between them.
    fps : float
        Frames a second.
    azimuth : float
        In 3-D, the degrees to turn about the vertical: across the page runs
        ``x cos(azimuth) + depth sin(azimuth)``.
    vertical : int
        The vertical axis of 3-D data: 1 for y, 2 for z.
    downward : bool, optional
        Whether that axis points down. By default it does in 2-D, as in an image, and in the 3-D
        output of trackers that keep the image's y, such as MediaPipe.
    ax : Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    FuncAnimation

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1, frames=(4, 4))
    >>> animation = skeleton_animation(data.sequences[0], data.layout, fps=10)
    >>> page = animation.to_jshtml()

    See Also
    --------
    skeleton_strip : A few frames in one still picture.
    """
    points = _projected(sequence, layout, azimuth, vertical, downward)
    interval = 1000 / check_positive("fps", fps)
    low, high = (end(points, axis=(0, 1, 2)) for end in (np.nanmin, np.nanmax))
    margin = 0.08 * (high - low).max() or 1
    low, high = low - margin, high + margin

    width, height = high - low
    ax = axes(ax, (float(np.clip(3.4 * width / height, 2, 7)), 3.8))
    drawing = _Drawing(ax, layout)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xticks=[])

    def show(frame: int) -> list[Artist]:
        ax.set_xlabel(f"frame {frame}")
        return drawing.show(points[frame : frame + 1])

    first = int(np.isnan(points).all(axis=(1, 2, 3)).argmin())
    show(first)
    figure: Any = ax.figure.figure
    return FuncAnimation(figure, show, len(points), lambda: show(first), interval=interval)


def explanation(
    sequence: ArrayLike,
    layout: Layout,
    parts: "Explanation",
    *,
    n_frames: int = 8,
    azimuth: float = 30.0,
    vertical: int = 1,
    downward: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw why a clip got its class: discs on the joints that mattered, over each frame's part.

    A disc's area is its joint's share, and its colour is stronger in the frames that mattered more.

    Parameters
    ----------
    sequence, layout
        The clip, and the layout of its joints.
    parts
        What ``ActionClassifier.explain`` gave for that clip.
    n_frames
        How many frames to draw, at most.
    azimuth
        In 3-D, the degrees to turn about the vertical: across the page runs
        ``x cos(azimuth) + depth sin(azimuth)``.
    vertical
        The vertical axis of 3-D data: 1 for y, 2 for z.
    downward
        Whether that axis points down. By default it does in 2-D, as in an image, and in the 3-D
        output of trackers that keep the image's y, such as MediaPipe.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    The Axes. The panel of the frames' shares is in its `child_axes`.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> from tenskern.learn import ActionClassifier
    >>> data = make_actions(n_subjects=2, n_repeats=1)
    >>> model = ActionClassifier(data.layout).fit(data.sequences, data.labels)
    >>> (parts,) = model.explain(data.sequences[:1])
    >>> ax = explanation(data.sequences[0], data.layout, parts)

    See Also
    --------
    skeleton_strip : The same frames without the parts.
    """
    points = _projected(sequence, layout, azimuth, vertical, downward)
    if not (hasattr(parts, "joints") and hasattr(parts, "frames")):
        raise TypeError("parts must be one item of the list that ActionClassifier.explain returns")
    if (len(parts.frames), len(parts.joints)) != points.shape[::2]:
        raise ValueError(
            f"parts has {len(parts.frames)} frames and {len(parts.joints)} joints, but the "
            f"sequence has {points.shape[0]} and {points.shape[2]}; pass the explained clip"
        )
    ax, frames, points = _strip(points, layout, n_frames, ax)
    strengths = parts.frames[frames] / (parts.frames.max() or 1)
    areas = np.broadcast_to(900 * parts.joints, points.shape[:3])
    alphas = np.broadcast_to(0.12 + 0.6 * strengths[:, None, None], points.shape[:3])
    seen = ~np.isnan(points[..., 0])
    colours = np.c_[to_rgba_array(["tab:red"] * seen.sum())[:, :3], alphas[seen]]
    ax.scatter(points[seen][:, 0], points[seen][:, 1], s=areas[seen], c=colours, linewidths=0)

    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom - 0.25 * (top - bottom), top)
    panel = ax.inset_axes((0, 0, 1, 0.17))
    every, ends = np.arange(len(parts.frames)), [frames[0] - 1, *frames, frames[-1] + 1]
    places = np.interp(every, ends, [-0.5, *range(len(frames)), len(frames) - 0.5])
    panel.fill_between(places, parts.frames, color="tab:red", alpha=0.5, linewidth=0)
    panel.set(xlim=(-0.5, len(frames) - 0.5), ylim=(0, None))
    panel.set_axis_off()
    ax.set_xlabel("frame, below its part in the class")
    return ax


def _strip(
    points: HostArray, layout: Layout, n_frames: int, ax: Axes | None
) -> tuple[Axes, HostArray, HostArray]:
    """Draw some frames side by side, and return the Axes, those frames and their points."""
    seen = np.flatnonzero(~np.isnan(points).all(axis=(1, 2, 3)))
    frames = evenly(seen, check_int("n_frames", n_frames))
    count, points = len(frames), points[frames]
    lefts, rights = (end(points[..., 0], axis=(1, 2)) for end in (np.nanmin, np.nanmax))
    bottom, top = np.nanmin(points[..., 1]), np.nanmax(points[..., 1])
    pitch = (rights - lefts).max() + 0.08 * (top - bottom) or 1
    places = pitch * np.arange(count)
    points[..., 0] += (places - (lefts + rights) / 2)[:, None, None]

    margin = 0.05 * max(top - bottom, pitch)
    shape = (top - bottom + 2 * margin) / (count * pitch)
    ax = axes(ax, (min(9, 0.6 + 3 / shape), 0.9 + min(9 * shape, 3)))
    _Drawing(ax, layout).show(points)
    ax.set(xlim=(-pitch / 2, places[-1] + pitch / 2), ylim=(bottom - margin, top + margin))
    ax.set_xticks(places, [str(frame) for frame in frames])
    ax.set_xlabel("frame")
    if points.shape[1] > 1:  # to show which bodies share a frame
        for place in places[1:]:
            ax.axvline(place - pitch / 2, color="0.85", linewidth=0.8)
    return ax, frames, points


class _Drawing:
    """Bones and joints on some Axes."""

    def __init__(self, ax: Axes, layout: Layout) -> None:
        steps = layout.walk()
        self.ends = np.array([step[:2] for step in steps], int).reshape(-1, 2)
        sides = [set(words) & set(_COLOURS) for words in joint_words(layout.names)]
        self.colours = to_rgba_array([_COLOURS[min(x)] if x else _MIDLINE for x in sides])
        self.bones = LineCollection([], linewidths=2, capstyle="round")
        ax.add_collection(self.bones, autolim=False)
        self.joints = ax.scatter([], [], s=12, linewidths=0, zorder=3)
        ax.set(aspect="equal", yticks=[])
        ax.spines[["left", "right", "top"]].set_visible(False)

    def show(self, points: HostArray) -> list[Artist]:
        """Put (frames, bodies, joints, 2) points in place of those shown before."""
        colours = np.tile(self.colours, (*points.shape[:2], 1, 1))
        colours[:, 1:, :, 3] = 0.4
        segments, seen = points[:, :, self.ends], ~np.isnan(points[..., 0])
        joined = seen[:, :, self.ends].all(axis=3)
        self.bones.set(segments=segments[joined], color=colours[:, :, self.ends[:, 1]][joined])
        self.joints.set(offsets=points[seen], facecolor=colours[seen])
        return [self.bones, self.joints]


def _projected(
    sequence: ArrayLike, layout: Layout, azimuth: float, vertical: int, downward: bool | None
) -> Any:
    """(frames, bodies, joints, 2) places on the page, NaN where there is nothing to draw."""
    check_layout(layout)
    turn, depth = np.radians(check_number("azimuth", azimuth)), depth_axis(vertical)
    if downward not in (None, True, False):
        raise TypeError(f"downward must be True, False or None, got {downward!r}")
    with using_backend("numpy"):
        _, (poses,) = validate(sequence=on_host(sequence))
        check_finite("sequence", np.where(np.isnan(poses), 0, poses))
    joints = len(layout.names)
    if poses.ndim not in (3, 4) or poses.shape[-2:] not in ((joints, 2), (joints, 3)):
        raise ValueError(
            f"sequence has shape {poses.shape}, but this layout needs (frames, {joints}, 2 or 3), "
            "after any axis of bodies; pass one sequence"
        )
    poses = poses.astype(np.float64)[(None,) * (4 - poses.ndim)]
    shown = occupied(poses)
    if not shown.any():
        raise ValueError("sequence has no frame with a body in it, so there is nothing to draw")
    poses[~shown] = np.nan
    poses = poses[shown.any(axis=1)]
    poses[np.isnan(poses).any(axis=-1)] = np.nan
    flat = poses.shape[-1] == 2
    across, up = poses[..., 0], poses[..., 1 if flat else vertical]
    if not flat:
        across = across * np.cos(turn) + poses[..., depth] * np.sin(turn)
    if downward is None:
        downward = flat or (vertical == 1 and _has_y_down(up, layout))
    return np.stack([across, -up if downward else up], axis=-1).swapaxes(0, 1)


def _has_y_down(heights: Any, layout: Layout) -> bool:
    """Trackers of images find a nose, which then has a smaller y than the hips, or else a hand."""
    words = joint_words(layout.names)
    if ("nose",) not in words or layout.hips is None:
        return layout.names == MEDIAPIPE_HAND.names
    rise = heights[..., [words.index(("nose",))]] - heights[..., list(layout.hips)]
    return bool((rise > 0).sum() <= (rise < 0).sum())
