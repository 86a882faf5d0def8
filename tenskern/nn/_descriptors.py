"""SCK and SCK+ as layers."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenskern._arrays import using_backend
from tenskern._utils import check_int
from tenskern.descriptors import sck, sck_plus
from tenskern.nn._learning import POSITIVE, SHARE, Names, Range, pooling_ranges
from tenskern.nn._pooling import call_operator, nan_unless_finite, unit_rows
from tenskern.nn._recording import WHITEN, RecordsOptions
from tenskern.nn._room import checked_width

Batch = Tensor | Sequence[Tensor]
Lengths = Tensor | Sequence[int] | None

_NOT_OPTIONS = ("sequences", "scores", "progress")


class _Descriptor(RecordsOptions):
    """A descriptor with its options. One frame, described at once, checks them."""

    _learnable: Mapping[str, Range] = {"bandwidth": POSITIVE}  # beside the pooling's numbers

    def __init__(
        self,
        function: Callable[..., Any],
        n_joints: int,
        n_coordinates: int,
        normalize: bool,
        learn: Names,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        self.n_joints = check_int("n_joints", n_joints)
        self.n_coordinates = check_int("n_coordinates", n_coordinates)
        if self.n_coordinates > 3:
            raise ValueError(f"n_coordinates must be 2 or 3, got {n_coordinates}")
        self.function, self.normalize = function, normalize
        self.options = self._defaults() | options
        method = options.get("method", WHITEN)
        self.options["method"] = self._resolve_method(method, self.options["function"])
        self.out_features = self._width(self.options)
        self._learn(learn, self.options, {**pooling_ranges(self.options), **self._learnable})

    def extra_repr(self) -> str:
        sizes = {"n_joints": self.n_joints, "out_features": self.out_features}
        usual = self._defaults() | {"method": None}
        chosen = {name: x for name, x in self.options.items() if repr(x) != repr(usual.get(name))}
        return self._shown(sizes | chosen)

    def _defaults(self) -> dict[str, Any]:
        declared = signature(self.function).parameters
        return {name: x.default for name, x in declared.items() if name not in _NOT_OPTIONS}

    def _scores_of_one_frame(self) -> dict[str, Any]:
        return {}

    def _width(self, options: Mapping[str, Any]) -> int:
        frame = np.full((1, 1, self.n_coordinates), np.mean(options["pivot_range"]))
        with using_backend("numpy"):
            joint = self.function([frame], **self._scores_of_one_frame(), **options)
        cause = f"describing {self.n_joints:,} joints with these options"
        return checked_width(self.n_joints * joint.shape[1], cause, "use fewer pivots or joints")

    def _describe(self, sequences: Batch, lengths: Lengths, streams: dict[str, Batch]) -> Tensor:
        items = _unpadded("sequences", sequences, lengths, (self.n_joints, self.n_coordinates))
        if isinstance(sequences, Tensor) and not len(sequences):
            sources = [*streams.values(), *self.parameters(), sequences]
            link = sum(x.sum() for x in sources if isinstance(x, Tensor))  # for a backward pass
            return link + sequences.new_zeros(0, self.out_features)
        options = self.options | self.learned() | ({"scores": streams} if streams else {})
        rows = nan_unless_finite(
            call_operator(self.function, items, **options), items, *streams.values()
        )
        return unit_rows(rows) if self.normalize else rows


class SCK(_Descriptor):
    r"""The sequence compatibility kernel's descriptor as a layer: where joints are when.

    Let :math:`\phi` encode a number by Gaussian bumps. In each frame a joint at x gives

    .. math:: v = [\sqrt{1 - b}\, \phi(x);\ \sqrt{b}\, \phi(t)] ,

    and the joint's part of the output is the normalised mean of :math:`v \otimes v \otimes v`.
    Concatenate it with another network's features. Gradients reach the coordinates, so it may also
    follow a network that predicts or refines poses. Dtypes, overflow and learnt options are as in
    `HigherOrderPooling`.

    Parameters
    ----------
    n_joints, n_coordinates : int
        The last two axes of the input.
    normalize : bool
        Scale each output to unit length.
    learn : str or list of str
        Which of "gamma", "entry_gamma", "ridge", "bandwidth", "time_bandwidth" and "time_weight"
        to train, from their values in `options` or their defaults. They stay in their valid range,
        and `learned` returns them.
    **options
        Those of `tenskern.descriptors.sck`, such as `gamma`, `n_pivots`, `method` and `centre`.
        Here the default method is "whiten". The ``state_dict`` records them, and restores them.

    Attributes
    ----------
    out_features
        The length of one output.

    Examples
    --------
    >>> layer = SCK(15, order=2)
    >>> layer.out_features, layer(torch.rand(2, 30, 15, 3), lengths=[30, 21]).shape
    (3465, torch.Size([2, 3465]))

    See Also
    --------
    tenskern.descriptors.sck : The same as a function, on any backend.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 7-18.
    """

    _learnable = {"bandwidth": POSITIVE, "time_bandwidth": POSITIVE, "time_weight": SHARE}

    def __init__(
        self,
        n_joints: int,
        *,
        n_coordinates: int = 3,
        normalize: bool = False,
        learn: Names = (),
        **options: Any,
    ) -> None:
        super().__init__(sck, n_joints, n_coordinates, normalize, learn, options)

    def forward(self, sequences: Batch, lengths: Lengths = None) -> Tensor:
        """(batch, `out_features`) from (batch, frames, joints, coordinates) or a list of sequences.

        They must be centred and scaled into the pivots' range. `lengths` counts the real frames
        of each; those beyond have no effect and get no gradient. On a GPU, keep it on the host.
        """
        return self._describe(sequences, lengths, {})


class SCKPlus(_Descriptor):
    r"""The SCK+ descriptor as a layer: poses, and any per-frame scores, over sliding windows.

    Let :math:`\phi` encode a number by Gaussian bumps. Each frame of each window gives a joint

    .. math::

        v = [\phi(x);\ \text{scores};\ \phi(\text{place});\ \phi(\text{start});\
        \phi(\text{length})] ,

    with a weight on each part, and the joint's part of the output is the normalised mean of
    :math:`v \otimes v \otimes v`. Gradients reach the coordinates and the scores, so the network
    that makes the scores trains through it.

    Parameters
    ----------
    n_joints, n_coordinates : int
        The last two axes of the input.
    normalize : bool
        Scale each output to unit length.
    n_scores : int or dict, optional
        The classes of the per-frame scores, if there are any; for several streams, a dict of
        their names and classes.
    learn : str or list of str
        Which of "gamma", "entry_gamma", "ridge" and "bandwidth" to train, from their values in
        `options` or their defaults. They stay in their valid range, and `learned` returns them.
    **options
        Those of `tenskern.descriptors.sck_plus`, such as `window_lengths`, `method` and `centre`.
        Here the default method is "whiten". The ``state_dict`` records them, and restores them.

    Attributes
    ----------
    out_features
        The length of one output.

    Examples
    --------
    >>> layer = SCKPlus(15, n_scores=4, order=2)
    >>> layer(torch.rand(2, 30, 15, 3), [30, 21], scores=torch.randn(2, 30, 4)).shape
    torch.Size([2, 7920])

    See Also
    --------
    tenskern.descriptors.sck_plus : The same as a function, on any backend.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 23-27.
    """

    def __init__(
        self,
        n_joints: int,
        *,
        n_coordinates: int = 3,
        n_scores: int | Mapping[str, int] | None = None,
        normalize: bool = False,
        learn: Names = (),
        **options: Any,
    ) -> None:
        named = n_scores if isinstance(n_scores, Mapping) else {"scores": n_scores}
        self.streams = {key: check_int("n_scores", n) for key, n in named.items() if n is not None}
        super().__init__(sck_plus, n_joints, n_coordinates, normalize, learn, options)

    def _scores_of_one_frame(self) -> dict[str, Any]:
        return {"scores": {key: [np.ones((1, n))] for key, n in self.streams.items()}}

    def forward(
        self,
        sequences: Batch,
        lengths: Lengths = None,
        *,
        scores: Batch | Mapping[str, Batch] | None = None,
    ) -> Tensor:
        """(batch, `out_features`) from (batch, frames, joints, coordinates) or a list of sequences.

        `scores` is (batch, frames, classes), a list, or a dict of such streams. `lengths` counts
        the real frames of each sample; those beyond have no effect and get no gradient.
        """
        given = scores if isinstance(scores, Mapping) else {"scores": scores}
        named = {key: x for key, x in given.items() if x is not None}
        if set(named) != set(self.streams):
            raise ValueError(
                f"the layer was built for the streams {list(self.streams)}, but got {list(named)}; "
                "make n_scores= and scores= agree"
            )
        streams = {
            key: _unpadded(key, named[key], lengths, (classes,))
            for key, classes in self.streams.items()
        }
        return self._describe(sequences, lengths, streams)


def _unpadded(name: str, batch: Batch, lengths: Lengths, rest: tuple[int, ...]) -> Batch:
    """The (frames, *rest) items of `batch`, cut to their lengths."""
    if not isinstance(batch, Tensor | list | tuple):
        raise TypeError(f"{name} must be a tensor or a list of them, got {type(batch).__name__}")
    shape = _item_shape(batch)
    if shape is not None and shape[1:] != rest:
        raise ValueError(
            f"{name}[0] has shape {shape}, but the layer was built for (frames, "
            f"{', '.join(map(str, rest))}); pass a batch of such sequences"
        )
    if lengths is None:
        return batch
    counts = _listed(lengths)
    if not isinstance(counts, list) or len(counts) != len(batch):
        raise ValueError(
            f"lengths has shape {np.shape(counts)}, but {name} has {len(batch)} items; give "
            "the number of frames of each"
        )
    items = []
    for i, (item, count) in enumerate(zip(batch, counts, strict=True)):
        if check_int(f"lengths[{i}]", count) > len(item):
            raise ValueError(f"lengths[{i}] is {count}, but {name}[{i}] has {len(item)} frames")
        items.append(item[:count])
    return items or batch


def _item_shape(batch: Batch) -> tuple[int, ...] | None:
    if isinstance(batch, Tensor):
        return tuple(batch.shape[1:])
    if not batch:
        return None
    return tuple(batch[0].shape if isinstance(batch[0], Tensor) else np.shape(batch[0]))


def _listed(lengths: Any) -> Any:
    """`lengths` as plain numbers, which fix the shapes of the work."""
    if isinstance(lengths, list | tuple) and all(isinstance(n, int) for n in lengths):
        return list(lengths)
    counts = torch.as_tensor(lengths)
    if torch.compiler.is_compiling() or torch._C._functorch.is_batchedtensor(counts):
        raise ValueError(
            "lengths is a tensor, whose values a trace or a transform hides; pass lengths as a "
            "list of ints, or resample the sequences to one length"
        )
    return counts.tolist()
