"""The dynamics compatibility descriptors, DCK and DCK+, as transformers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenskern.descriptors import dck, dck_plus
from tenskern.descriptors._internal import WINDOW_LENGTH
from tenskern.learn._descriptors import DescriptorTransformer
from tenskern.skeleton._internal import (
    limb_joints,
)


@dataclass(eq=False, repr=False, kw_only=True)
class _Paired(DescriptorTransformer):
    joints: Sequence[int | str] | None = None
    gamma: float = 0.85
    bandwidth: float = 0.3
    n_time_pivots: int = 6
    time_bandwidth: float = 0.3
    lag_bandwidth: float = 0.25
    past_only: bool = False
    scale: str | None = "body"

    def _steps(self) -> dict[str, Any]:
        return super()._steps() | {"centre": None, "bones": False, "scale": self.scale}

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        if self.layout is not None and self.joints is None:
            options["joints"] = limb_joints(self.layout)
        elif self.layout is not None and self.joints is not None and np.ndim(self.joints) == 1:
            names = list(self.layout.names)
            if unknown := [x for x in self.joints if isinstance(x, str) and x not in names]:
                raise ValueError(f"joints has {unknown[0]!r}, but the layout's are {names}")
            options["joints"] = [names.index(x) if isinstance(x, str) else x for x in self.joints]
        return options


@dataclass(eq=False, repr=False, kw_only=True)
class DCK(_Paired):
    r"""The dynamics compatibility kernel's descriptor, as a transformer: how joints move.

    Let :math:`\phi` encode a number by Gaussian bumps. Joints i and k give the normalised tensor

    .. math:: \sum_{s \ne u} w_{su}\, \phi(x_{is} - x_{ku}) \otimes \phi(t_s) \otimes \phi(t_u)

    over pairs of frames, where w favours frames that are close in time. `X` is a list of (frames,
    joints, coordinates) sequences, or of dicts that hold them under "joints". It needs no fitting.

    Parameters
    ----------
    layout : Layout, optional
        With a layout, `X` holds raw sequences in any unit. They keep their place and their bones.
    scale : {"body", "skeleton", "extent", None}
        "body" gives each body the size of the layout's reference bones or, without any, is as
        "skeleton", which makes the longest chain of bones 1. "extent" fits each sequence into
        [-1, 1]. None keeps the unit, which should then be metres.
    align : {None, "sequence", "frame"}
        Turn the body to face one way, once for the sequence or in every frame. It needs a layout.
    vertical : {0, 1, 2}, optional
        The axis that points up or down. By default the training bodies tell.
    coordinates : {2, 3}, optional
        2 if a third column holds confidences, and 3 if it is a depth. By default the values tell.
    joints : list of int or str, optional
        Indices, or names in `layout`. With a layout the default is its elbows, hands, knees and
        feet; without one, every joint. Time and size grow with the square of their number.
    n_pivots, bandwidth, pivot_range
        How many Gaussian bumps encode each coordinate, their width, and the interval that they
        span.
    n_time_pivots, time_bandwidth, time_pivot_range
        How many bumps encode time, which runs from 0 to 1, their width, and the interval they span.
    lag_bandwidth : float
        The width of w, as a fraction of the sequence.
    past_only : bool
        Compare each frame with earlier ones only.
    gamma : float
        The strength of eigenvalue power normalisation (EPN), which keeps a long or repeated pose
        from outweighing the rest. It is the exponent of "power", where 1 turns EPN off.
    function : str
        What EPN does to the spectrum: "power", or another function that `tenskern.epn.tepn` names.
    entry_gamma : float
        A signed power for each entry, taken last; 1 leaves them alone.
    progress : bool
        Show a progress bar.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1)
    >>> DCK(data.layout).transform(data.sequences).shape
    (8, 16920)

    See Also
    --------
    tenskern.descriptors.dck : The same on any backend, with gradients.
    make_fusion : Joins it with `SCK`.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 19-21.
    """

    _operator = dck


@dataclass(eq=False, repr=False, kw_only=True)
class DCKPlus(_Paired):
    r"""The DCK+ descriptor, as a transformer: how joints move within sliding windows.

    Let :math:`\phi` encode a number by Gaussian bumps. Joints i and k give the normalised mean of

    .. math::

        \sum_{s \ne u} w_{su}\, \phi\Big(\frac{x_{is} - x_{ku}}{|s - u|}\Big)
        \otimes \phi(t_s) \otimes \phi(t_u) \otimes \phi(\text{start})

    over the windows, with time counted within each. `X` is a list of (frames, joints, coordinates)
    sequences, or of dicts that hold them under "joints". It needs no fitting.

    Parameters
    ----------
    layout : Layout, optional
        With a layout, `X` holds raw sequences in any unit. They keep their place and their bones.
    scale : {"body", "skeleton", "extent", None}
        "body" gives each body the size of the layout's reference bones or, without any, is as
        "skeleton", which makes the longest chain of bones 1. "extent" fits each sequence into
        [-1, 1]. None keeps the unit, which should then be metres.
    align : {None, "sequence", "frame"}
        Turn the body to face one way, once for the sequence or in every frame. It needs a layout.
    vertical : {0, 1, 2}, optional
        The axis that points up or down. By default the training bodies tell.
    coordinates : {2, 3}, optional
        2 if a third column holds confidences, and 3 if it is a depth. By default the values tell.
    joints : list of int or str, optional
        Indices, or names in `layout`. With a layout the default is its elbows, hands, knees and
        feet; without one, every joint. Time and size grow with the square of their number.
    window_length, stride : int
        The windows' length and spacing, in frames. A shorter sequence is one window.
    n_start_pivots, start_bandwidth
        How many bumps encode a window's start, and their width.
    n_pivots, bandwidth, pivot_range
        How many Gaussian bumps encode each coordinate, their width, and the interval that they
        span.
    n_time_pivots, time_bandwidth, time_pivot_range
        How many bumps encode time, which runs from 0 to 1, their width, and the interval they span.
    lag_bandwidth : float
        The width of w, which favours frames that are close in time, as a fraction of the window.
    past_only : bool
        Compare each frame with earlier ones only.
    gamma : float
        The strength of eigenvalue power normalisation (EPN), which keeps a long or repeated pose
        from outweighing the rest. It is the exponent of "power", where 1 turns EPN off.
    function : str
        What EPN does to the spectrum: "power", or another function that `tenskern.epn.tepn` names.
    entry_gamma : float
        A signed power for each entry, taken last; 1 leaves them alone.
    progress : bool
        Show a progress bar.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1)
    >>> DCKPlus(data.layout, joints=["left_hand", "right_hand"]).transform(data.sequences).shape
    (8, 3960)

    See Also
    --------
    tenskern.descriptors.dck_plus : The same on any backend, with gradients.
    DCK : The same over whole sequences.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 28.
    """

    window_length: int = WINDOW_LENGTH
    stride: int = 1
    n_start_pivots: int = 4
    start_bandwidth: float = 0.3

    _operator = dck_plus
