"""The published ways of parting each data set into training and test sequences."""

import re
from typing import Any

import numpy as np

from tenskern._utils import check_choice
from tenskern.datasets._actions import ActionDataset

# fmt: off
# The training subjects of Vemulapalli, Arrate and Chellappa (CVPR 2014).
_TEN_SPLITS = {
    "msr-action3d": [
        (1, 2, 3, 5, 10), (2, 3, 4, 5, 10), (2, 3, 5, 6, 7), (2, 3, 5, 6, 8), (2, 3, 5, 6, 9),
        (2, 3, 5, 6, 10), (2, 3, 5, 7, 8), (2, 3, 5, 7, 9), (2, 3, 5, 8, 10), (2, 3, 5, 9, 10),
    ],
    "utkinect": [
        (2, 5, 7, 8, 9), (2, 3, 8, 9, 10), (2, 3, 6, 7, 8), (3, 5, 6, 8, 9), (2, 4, 5, 6, 10),
        (3, 6, 7, 8, 9), (1, 2, 4, 6, 7), (2, 7, 8, 9, 10), (1, 3, 6, 9, 10), (1, 6, 8, 9, 10),
    ],
    "florence3d": [
        (3, 4, 5, 6, 10), (1, 3, 5, 9, 10), (1, 2, 4, 6, 9), (2, 3, 6, 8, 10), (3, 4, 6, 7, 9),
        (1, 2, 6, 8, 10), (1, 2, 6, 7, 10), (1, 3, 5, 6, 8), (2, 3, 6, 9, 10), (1, 2, 6, 9, 10),
    ],
}
_ACTION_SETS = [
    (2, 3, 5, 6, 10, 13, 18, 20), (1, 4, 7, 8, 9, 11, 12, 14), (6, 14, 15, 16, 17, 18, 19, 20),
]
# NTU-60's performers end at 40, so one list serves both releases.
_NTU_PERFORMERS = (
    1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38, 45, 46, 47, 49, 50,
    *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96), 97, 98, 100, 103,
)
_OWN = {
    "msr-action3d": ("odd-even", "action-sets", "ten-splits"),
    "utkinect": ("ten-splits",),
    "florence3d": ("ten-splits",),
    "ntu": (
        "ntu60-cross-subject", "ntu60-cross-view", "ntu120-cross-subject", "ntu120-cross-setup",
    ),
}
# fmt: on
_GENERAL = ("odd-even", "leave-one-subject-out")


def protocol_names(data: ActionDataset) -> tuple[str, ...]:
    """The protocols that apply to a data set, its standard one first.

    Parameters
    ----------
    data
        What a loader returned.

    See Also
    --------
    protocol_splits : A protocol's training and test indices.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> protocol_names(make_actions(n_subjects=2, n_repeats=1))
    ('odd-even', 'leave-one-subject-out')
    """
    if not isinstance(data, ActionDataset):
        raise TypeError(f"data must be an ActionDataset, got {type(data).__name__}")
    return tuple(dict.fromkeys((*_listed(data), *_OWN.get(data.source, ()), *_GENERAL)))


def protocol_splits(data: ActionDataset, protocol: str | None = None) -> list[tuple[Any, Any]]:
    """A protocol's (train, test) index arrays. Its score is the mean of their accuracies.

    The list also serves as scikit-learn's ``cv``.

    Parameters
    ----------
    data
        What a loader returned.
    protocol
        One of `protocol_names`, by default the first:

        - "odd-even": odd subjects train, even ones test.
        - "action-sets": the same within each of MSR-Action3D's three sets of eight actions.
        - "ten-splits": Vemulapalli's ten halvings of the subjects.
        - "leave-one-subject-out".
        - "ntu60-cross-subject", "ntu60-cross-view": on actions 1 to 60 only.
        - "ntu120-cross-subject", "ntu120-cross-setup".
        - a pair of the data set's own ``splits``: "xsub" for ``xsub_train`` and ``xsub_val``,
          "split1" for ``train1`` and ``test1``, "split" for ``train`` and ``val``.

    See Also
    --------
    protocol_names : The protocols that apply.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> [(train, test)] = protocol_splits(make_actions(n_subjects=3, n_repeats=1))
    >>> len(train), len(test)
    (16, 8)
    """
    names = protocol_names(data)
    protocol = names[0] if protocol is None else check_choice("protocol", protocol, names)
    if listed := _listed(data).get(protocol):
        return [listed]
    splits = []
    for used in _subsets(data, protocol):
        for trains in _training(data, protocol):
            train, test = np.flatnonzero(used & trains), np.flatnonzero(used & ~trains)
            if not (len(train) and len(test)):
                raise ValueError(
                    f"the protocol {protocol!r} leaves {len(train)} sequences to train on and "
                    f"{len(test)} to test in {data!r}; it needs more of the data set"
                )
            splits.append((train, test))
    return splits


def _listed(data: ActionDataset) -> dict[str, tuple[Any, Any]]:
    """The (train, test) pairs among the splits that came with the data, by name."""
    splits, pairs = {k: x for k, x in (data.splits or {}).items() if len(x)}, {}
    for name in splits:
        others = (name.replace("train", word) for word in ("test", "val") if "train" in name)
        if other := next((x for x in others if x in splits), None):
            stem = re.sub(r"_?train_?", "", name)
            pairs[f"split{stem}" if stem.isdecimal() or not stem else stem] = (
                splits[name].copy(),
                splits[other].copy(),
            )
    return pairs


def _subsets(data: ActionDataset, protocol: str) -> list[Any]:
    if protocol == "action-sets":
        return [np.isin(data.labels, actions) for actions in _ACTION_SETS]
    return [data.labels <= 60 if protocol.startswith("ntu60") else np.ones(len(data), dtype=bool)]


def _training(data: ActionDataset, protocol: str) -> list[Any]:
    subjects = np.asarray(data.subjects)
    if protocol == "ten-splits":
        return [np.isin(subjects, half) for half in _TEN_SPLITS[data.source]]
    if protocol == "leave-one-subject-out":
        return [subjects != subject for subject in np.unique(subjects)]
    if protocol.endswith("cross-subject"):
        return [np.isin(subjects, _NTU_PERFORMERS)]
    if protocol.endswith("cross-view"):  # NTU's names are SsssCccc...: setup, camera
        return [np.array([int(name[5:8]) in (2, 3) for name in data.names])]
    if protocol.endswith("cross-setup"):
        return [np.array([int(name[1:4]) % 2 == 0 for name in data.names])]
    if subjects.dtype.kind not in "iuf":
        raise ValueError(
            f"the protocol 'odd-even' needs numbered subjects, got {subjects[:1].tolist()}; number "
            "them, or use 'leave-one-subject-out'"
        )
    return [subjects % 2 == 1]
