"""What the skeleton loaders return."""

from dataclasses import dataclass
from typing import Any

from tenskern.skeleton import Layout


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

    def __len__(self) -> int:
        return len(self.sequences)

    def __repr__(self) -> str:
        return (
            f"ActionDataset({len(self)} sequences, {len(set(self.labels))} actions, "
            f"{len(set(self.subjects))} subjects, {len(self.layout.names)} joints)"
        )
