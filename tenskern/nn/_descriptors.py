"""SCK and SCK+ as layers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tenskern._arrays import using_backend
from tenskern._utils import check_int
from tenskern.descriptors import sck, sck_plus
from tenskern.nn._pooling import call_operator, unit_rows

Batch = Tensor | Sequence[Tensor]
Lengths = Tensor | Sequence[int] | None


class _Descriptor(nn.Module):
    """A descriptor with its options fixed. One frame, described at once, checks them."""

    def __init__(
        self,
        function: Callable[..., Any],
        n_joints: int,
        n_coordinates: int,
        normalize: bool,
        options: dict[str, Any],
        **probes: Any,
    ) -> None:
        super().__init__()
        self.n_joints = check_int("n_joints", n_joints)
        self.n_coordinates = check_int("n_coordinates", n_coordinates)
        if self.n_coordinates > 3:
            raise ValueError(f"n_coordinates must be 2 or 3, got {n_coordinates}")
        self.function, self.normalize, self.options = function, normalize, options
        middle = np.mean(options.get("pivot_range", 0.0))
        with using_backend("numpy"):
            joint = function([np.full((1, 1, n_coordinates), middle)], **probes, **options)
        self.out_features: int = self.n_joints * joint.shape[1]

    def extra_repr(self) -> str:
        shown = {"n_joints": self.n_joints, "out_features": self.out_features} | self.options
        return ", ".join(f"{name}={value!r}" for name, value in shown.items())

    def _describe(self, sequences: Batch, lengths: Lengths, **more: Any) -> Tensor:
        items = _unpadded("sequences", sequences, lengths, (self.n_joints, self.n_coordinates))
        rows = call_operator(self.function, items, **more, **self.options)
        return unit_rows(rows) if self.normalize else rows


class SCK(_Descriptor):
    """`tenskern.descriptors.sck` as a layer, to concatenate with another network's features.

    It has no parameters. Gradients reach the coordinates, so it may also follow a network that
    predicts or refines poses.

    Parameters
    ----------
    n_joints, n_coordinates
        The last two axes of the input.
    normalize
        Scale each output to unit length.
    **options
        Those of `tenskern.descriptors.sck`, such as `gamma` and `n_pivots`.

    Attributes
    ----------
    out_features
        The length of one output.

    Examples
    --------
    >>> layer = SCK(15, order=2)
    >>> layer.out_features, layer(torch.rand(2, 30, 15, 3), lengths=[30, 21]).shape
    (3465, torch.Size([2, 3465]))
    """

    def __init__(
        self, n_joints: int, *, n_coordinates: int = 3, normalize: bool = False, **options: Any
    ) -> None:
        super().__init__(sck, n_joints, n_coordinates, normalize, options)

    def forward(self, sequences: Batch, lengths: Lengths = None) -> Tensor:
        """(batch, `out_features`) from (batch, frames, joints, coordinates) or a list of sequences.

        They must be centred and scaled into the pivots' range. `lengths` counts the real frames
        of each; those beyond have no effect and get no gradient.
        """
        return self._describe(sequences, lengths)


class SCKPlus(_Descriptor):
    """`tenskern.descriptors.sck_plus` as a layer, with or without per-frame scores.

    It has no parameters. Gradients reach the coordinates and the scores, so the network that
    makes the scores trains through it.

    Parameters
    ----------
    n_joints, n_coordinates, normalize
        As for `SCK`.
    n_scores
        The classes of the per-frame scores, if there are any; for several streams, a dict of
        their names and classes.
    **options
        Those of `tenskern.descriptors.sck_plus`, such as `window_lengths`.

    Attributes
    ----------
    out_features
        The length of one output.

    Examples
    --------
    >>> layer = SCKPlus(15, n_scores=4, order=2)
    >>> layer(torch.rand(2, 30, 15, 3), [30, 21], scores=torch.randn(2, 30, 4)).shape
    torch.Size([2, 7920])
    """

    def __init__(
        self,
        n_joints: int,
        *,
        n_coordinates: int = 3,
        n_scores: int | Mapping[str, int] | None = None,
        normalize: bool = False,
        **options: Any,
    ) -> None:
        named = n_scores if isinstance(n_scores, Mapping) else {"scores": n_scores}
        streams = {key: check_int("n_scores", n) for key, n in named.items() if n is not None}
        probes = {key: [np.ones((1, n))] for key, n in streams.items()}
        super().__init__(sck_plus, n_joints, n_coordinates, normalize, options, scores=probes)
        self.streams = streams

    def forward(
        self,
        sequences: Batch,
        lengths: Lengths = None,
        *,
        scores: Batch | Mapping[str, Batch] | None = None,
    ) -> Tensor:
        """As `SCK.forward`. `scores` is (batch, frames, classes), a list, or a dict of streams."""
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
        return self._describe(sequences, lengths, scores=streams)


def _unpadded(name: str, batch: Batch, lengths: Lengths, rest: tuple[int, ...]) -> Batch:
    """The (frames, *rest) items of `batch`, cut to their lengths."""
    if not isinstance(batch, Tensor | list | tuple):
        raise TypeError(f"{name} must be a tensor or a list of them, got {type(batch).__name__}")
    first = batch[0] if len(batch) else None
    if first is not None and np.shape(first)[1:] != rest:
        raise ValueError(
            f"{name}[0] has shape {tuple(np.shape(first))}, but the layer was built for (frames, "
            f"{', '.join(map(str, rest))}); pass a batch of such sequences"
        )
    if lengths is None:
        return batch
    counts = torch.as_tensor(lengths)
    if counts.shape != (len(batch),):
        raise ValueError(
            f"lengths has shape {tuple(counts.shape)}, but {name} has {len(batch)} items; give "
            "the number of frames of each"
        )
    items = []
    for i, (item, count) in enumerate(zip(batch, counts.tolist(), strict=True)):
        if check_int(f"lengths[{i}]", count) > len(item):
            raise ValueError(f"lengths[{i}] is {count}, but {name}[{i}] has {len(item)} frames")
        items.append(item[:count])
    return items
