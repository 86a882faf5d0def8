"""What the skeleton loaders return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tenskern._arrays import ArrayLike, HostArray
from tenskern.skeleton import COCO17, OPENPOSE18, OPENPOSE25, Layout


@dataclass(frozen=True, eq=False, repr=False)
class ActionDataset:
    """Labelled skeleton sequences.

    Attributes
    ----------
    sequences
        Raw (frames, joints, 3) arrays, in metres, with y up. Those of NTU RGB+D and
        Kinetics-Skeleton (2-D, in the image) have a leading axis of bodies, and NaN for gaps.
    labels, subjects
        One whole number for each sequence, as the data set counts them.
    layout
        The joints.
    names
        Each sequence's name in the data set.
    class_names
        The action that each label stands for.
    source
        Which data set this is, such as "utkinect". It decides the protocols that apply.
    splits
        The indices of each split that the file itself names, or None.
    confidences
        Each sequence's (bodies, frames, joints) scores, where the loader keeps them, or None.

    See Also
    --------
    protocol_splits : Its training and test indices.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1, frames=(30, 30))
    >>> len(data), data.sequences[1].shape, data.class_names[data.labels[1]]
    (8, (30, 20, 3), 'wave')
    """

    sequences: list[Any]
    labels: Any
    subjects: Any
    layout: Layout
    names: list[str]
    class_names: dict[int, str]
    source: str = ""
    splits: dict[str, Any] | None = None
    confidences: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.sequences)

    def __repr__(self) -> str:
        return (
            f"ActionDataset({len(self)} sequences, {len(set(self.labels))} actions, "
            f"{len(set(self.subjects))} subjects, {len(self.layout.names)} joints)"
        )


def layout_among(layouts: tuple[Layout, ...], sequence: ArrayLike) -> Layout | None:
    """The one that has the sequence's joints, and is 2-D only if the sequence is."""
    joints, coordinates = sequence.shape[-2:]
    fitting = (x for x in layouts if (x in (COCO17, OPENPOSE18, OPENPOSE25)) == (coordinates == 2))
    return next((x for x in fitting if len(x.names) == joints), None)


def in_float32(name: object, values: HostArray) -> Any:
    """A copy in the sensors' precision, which halves a data set's memory."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(np.float32)
    if np.isinf(narrow).any():
        index = [int(i) for i in np.argwhere(np.isinf(narrow))[0]]
        raise ValueError(f"{name} has {values[tuple(index)]:g} at {index}, which is out of range")
    return narrow
