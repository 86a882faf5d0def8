"""SCK+ as a transformer, with the modalities that travel beside the joints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from tenskern._arrays import ItemsLike, using_backend
from tenskern._engine import Collection, objects_as_list, validate_types
from tenskern._utils import check_int
from tenskern.descriptors import sck_plus
from tenskern.descriptors._internal import JOINTS, WINDOW_LENGTHS
from tenskern.learn._base import to_host
from tenskern.learn._descriptors import Pooled
from tenskern.skeleton._internal import bodies_of, clean_sequences, occupied


@dataclass(eq=False, repr=False, kw_only=True)
class SCKPlus(Pooled):
    r"""The SCK+ descriptor, as a transformer: poses and per-frame scores over sliding windows.

    Let :math:`\phi` encode a number by Gaussian bumps. Each frame of each window gives a joint

    .. math::

        v = [\phi(x);\ \text{scores};\ \phi(\text{place});\ \phi(\text{start});\
        \phi(\text{length})] ,

    with a weight on each part, and the joint's part of the descriptor is the normalised mean of
    :math:`v \otimes v \otimes v`. An item of `X` is a sequence of joints, a (frames, classes) array
    of a network's scores, or a dict of both, such as ``{"joints": ..., "rgb": ..., "flow": ...}``.

    Parameters
    ----------
    layout : Layout, optional
        With a layout, the joints are raw, and are centred and scaled first. Frames that show no
        body lose their scores too. Without one, `X` is taken as it is.
    align : {None, "sequence", "frame"}
        Turn the body to face one way, once for the sequence or in every frame. It needs a layout.
    vertical : {0, 1, 2}, optional
        The axis that points up or down. By default the training bodies tell.
    coordinates : {2, 3}, optional
        2 if a third column holds confidences, and 3 if it is a depth. By default the values tell.
    window_lengths, stride
        The windows' lengths and spacing, in frames. Lengths above a sequence's own are left out.
    n_pivots, bandwidth, pivot_range
        How many Gaussian bumps encode each coordinate, their width, and the interval that they
        span.
    n_time_pivots, time_bandwidth, time_pivot_range
        How many bumps encode a frame's place in its window, the window's start and its length;
        their widths; and the interval that they span. One number serves all three.
    time_weight : float or three floats
        The shares of place, start and length, or their sum. Joints and scores get the rest of 1.
    modality_weights : dict, optional
        In what proportions they get it, under "joints" and the names of the streams of scores.
    rectify : bool
        Set negative scores to zero.
    n_components : int, optional
        Reduce each stream of scores, once rectified, to this many principal components.
        They are learnt by `fit`.
    gamma : float
        The strength of eigenvalue power normalisation (EPN), which keeps a long or repeated pose
        from outweighing the rest. It is the exponent of "power", where 1 turns EPN off.
    function : str
        What EPN does to the spectrum: "power", or another function that `tenskern.epn.tepn` names.
    entry_gamma : float
        A signed power for each entry, taken last; 1 leaves them alone.
    order : int
        The order of the moment tensor.
    method : str
        How the tensor is normalised: the papers' "tepn", "sepn" or "sepn-cut"; "whiten", which
        whitens the vectors v by their second moment first; or, at order 2, the matrix "log".
    ridge : float
        For "whiten" and "log", the share of the second moment's trace added to its diagonal.
    centre : bool
        Subtract the mean of each joint's vectors v from them first.
    weighted : bool
        Weight each distinct entry by how often it occurs, so that dot products are the tensors'.
    progress : bool
        Show a progress bar.
    backend, device : str, optional
        Where to compute: by default on the active backend, and on the device that `X` is on.

    Attributes
    ----------
    mean_ : dict of (classes,)
    components_ : dict of (n_components, classes)
        For each stream; a frame x becomes ``components_[stream] @ (x - mean_[stream])``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> clips = [{"rgb": rng.random((n, 60)), "flow": rng.random((n, 60))} for n in (9, 7)]
    >>> SCKPlus(n_components=4).fit_transform(clips).shape
    (2, 1771)

    See Also
    --------
    tenskern.descriptors.sck_plus : The same on any backend, with gradients.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 23-27.
    """

    window_lengths: Sequence[int] | int = WINDOW_LENGTHS
    stride: int = 1
    n_time_pivots: Sequence[int] | int = (5, 5, 3)
    time_bandwidth: Sequence[float] | float = 0.5
    time_weight: Sequence[float] | float = 0.5
    modality_weights: Mapping[str, float] | None = None
    rectify: bool = True
    n_components: int | None = None

    _operator = sck_plus

    def _learn(self, X: ItemsLike) -> None:
        """Find the scores' principal components, if `n_components` is set."""
        super()._learn(X)
        self.mean_: dict[str, Any] = {}
        self.components_: dict[str, Any] = {}
        if self.n_components is not None:
            count = check_int("n_components", self.n_components)
            if not (streams := self._modalities(X)[1]):
                raise ValueError("n_components reduces scores, but X has none; leave it out")
            for key, stream in streams.items():
                frames = self._frames(key, stream)
                if count > min(frames.shape):
                    raise ValueError(
                        f"n_components={count} is too many for {len(frames)} frames of "
                        f"{frames.shape[1]} scores in {key!r}; pass at most {min(frames.shape)}"
                    )
                pca = PCA(count, svd_solver="covariance_eigh").fit(frames)
                self.mean_[key], self.components_[key] = pca.mean_, pca.components_

    def _describe(self, X: ItemsLike, *, progress: bool) -> Any:
        options, (poses, streams) = self._options(), self._modalities(X)
        first = next(iter(streams.values())) if poses is None else poses
        with self._placement(first) as place:
            if self.n_components is not None:
                options["rectify"], streams = False, self._reduced(streams)
            streams = {key: place(stream) for key, stream in streams.items()}
            return self._apply(place(poses), scores=streams, progress=progress, **options)

    def _joints(self, X: ItemsLike) -> Any:
        return self._streams(X).get(JOINTS)

    def _streams(self, X: ItemsLike) -> dict[str, Any]:
        """Each modality's items, in the order of the modalities' names."""
        items = objects_as_list(X)
        first: Any = items[0] if isinstance(items, list | tuple) and items else None
        if isinstance(first, Mapping):
            for i, item in enumerate(items):
                if not (isinstance(item, Mapping) and item and item.keys() == first.keys()):
                    raise ValueError(f"X[{i}] must be a dict of the modalities {sorted(first)}")
            return {key: [item[key] for item in items] for key in sorted(first)}
        if self.layout is None and (np.ndim(first) == 2 or getattr(items, "ndim", 0) == 3):
            return {"scores": items}
        return {JOINTS: items}

    def _modalities(self, X: ItemsLike) -> tuple[Any, dict[str, Any]]:
        """The preprocessed joints, or None, and the streams of scores."""
        streams = self._streams(X)
        if (poses := streams.pop(JOINTS, None)) is None:
            return None, streams
        if self.layout is not None and streams:
            coordinates = self._steps()["coordinates"]
            clean = clean_sequences(to_host(poses), self.layout, coordinates=coordinates)
            shown = [occupied(bodies_of(x)[0]) for x in clean]
            streams = {key: _shown_frames(key, x, shown) for key, x in streams.items()}
        return self._preprocess(poses), streams

    def _frames(self, key: str, stream: Any) -> Any:
        """A stream's checked, rectified frames, end to end."""
        name, stream = f"scores[{key!r}]", to_host(stream)
        with using_backend("numpy"):
            collection = Collection(name, stream, validate_types([(name, stream)]))
            frames = collection.concatenated(slice(0, len(collection)))
        return np.maximum(frames, 0) if self.rectify else frames

    def _reduced(self, streams: dict[str, Any]) -> dict[str, Any]:
        if streams.keys() != self.mean_.keys():
            raise ValueError(f"X has the scores {list(streams)}, but fit saw {list(self.mean_)}")
        reduced = {}
        for key, stream in streams.items():
            frames, mean = self._frames(key, stream), self.mean_[key]
            if frames.shape[1:] != mean.shape:
                raise ValueError(
                    f"X has frames of shape {frames.shape[1:]} in {key!r}, but fit saw {mean.shape}"
                )
            rows = ((frames - mean) @ self.components_[key].T).astype(frames.dtype, copy=False)
            reduced[key] = np.split(rows, np.cumsum([len(item) for item in stream])[:-1])
        return reduced


def _shown_frames(key: str, stream: Any, shown: list[Any]) -> list[Any]:
    for i, (scores, mask) in enumerate(zip(stream, shown, strict=True)):
        if len(scores) != len(mask):
            raise ValueError(
                f"X[{i}] has {len(scores)} frames of {key!r} but {len(mask)} of joints; resample "
                "one to the other"
            )
    return [np.asarray(x)[mask] for x, mask in zip(to_host(stream), shown, strict=True)]
