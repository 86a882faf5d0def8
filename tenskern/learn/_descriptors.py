"""What the skeleton descriptors share as transformers, and SCK."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from tenskern._arrays import ItemsLike, LabelsLike, Sequences
from tenskern._engine import ensure_host_room, objects_as_list
from tenskern.backend import config_context
from tenskern.descriptors import sck
from tenskern.descriptors._internal import COORDINATES, JOINTS, TIME, WrongUnitError
from tenskern.epn._internal import RIDGE
from tenskern.learn._base import BackendEstimator, to_host
from tenskern.skeleton import Layout, preprocess
from tenskern.skeleton._internal import (
    check_layout,
    clean_sequences,
    vertical_axis,
    voters,
)

_FEW_ITEMS = 512
_NOT_PASSED_ON = (
    "layout", "align", "vertical", "coordinates", "scale", "n_components", "progress", "backend",
    "device",
)  # fmt: skip


@dataclass(eq=False, repr=False)
class DescriptorTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BackendEstimator):  # type: ignore[misc]
    layout: Layout | None = None
    _: KW_ONLY
    align: str | None = None
    vertical: int | None = None
    coordinates: int | None = None
    n_pivots: int = 5
    pivot_range: tuple[float, float] = COORDINATES
    time_pivot_range: tuple[float, float] = TIME
    function: str = "power"
    entry_gamma: float = 1.0
    progress: bool = False
    backend: str | None = None
    device: str | None = None

    _operator: ClassVar[Callable[..., Any]]
    _refuses_wrong_units = True  # one that an earlier release stored goes on as it was fitted

    def fit(self, X: ItemsLike, y: LabelsLike = None) -> Self:
        """Note the descriptors' size, and the `coordinates` and `vertical` that `X` shows."""
        self._learn(X)
        items = objects_as_list(X)
        first = items[:1] if isinstance(items, Sequence) or hasattr(items, "shape") else items
        self._n_features_out = self._describe(first, progress=False).shape[1]
        return self

    def fit_transform(self, X: ItemsLike, y: LabelsLike = None) -> Any:
        """`fit`, and the descriptors of the same items."""
        self._learn(X)
        self._ensure_room(X)
        rows = self._describe(X, progress=self.progress)
        self._n_features_out = rows.shape[1]
        return rows

    def transform(self, X: ItemsLike) -> Any:
        """The (n, size) descriptors of a list of sequences, or of one array of them."""
        check_is_fitted(self)
        self._ensure_room(X)
        return self._describe(X, progress=self.progress)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The (size,) names, such as "sck0". Their number depends on `X`, so this needs `fit`."""
        if not hasattr(self, "_n_features_out"):
            raise NotFittedError(f"{type(self).__name__} learns its size in fit; call that first")
        return super().get_feature_names_out(input_features)

    def _ensure_room(self, X: ItemsLike) -> None:
        """Refuse a result that cannot be held, before the time that preparing many items takes."""
        items = objects_as_list(X)
        if (isinstance(items, Sequence) or getattr(items, "ndim", 0) > 0) and len(
            items
        ) > _FEW_ITEMS:
            row = self._describe(items[:1], progress=False)
            ensure_host_room(
                f"a result of shape {(len(items), row.shape[1])}",
                len(items) * row.nbytes,
                "pass fewer sequences, or store their rows with distributed.lazy_descriptors",
            )

    def _learn(self, X: ItemsLike) -> None:
        """Settle what `preprocess` would otherwise tell from each batch anew."""
        self._conventions: dict[str, int] = {}
        if self.layout is None or (poses := self._joints(X)) is None:
            return
        check_layout(self.layout)
        items = objects_as_list(poses)
        if not (isinstance(items, Sequence) or hasattr(items, "shape")):
            return
        try:
            sample = clean_sequences(
                to_host(voters(items)), self.layout, coordinates=self.coordinates
            )
        except ValueError:  # the whole collection gives the error its true index
            sample = clean_sequences(to_host(items), self.layout, coordinates=self.coordinates)
        if sample and self.coordinates is None:
            self._conventions["coordinates"] = max(x.shape[-1] for x in sample)
        if self.align is not None and self.vertical is None:
            self._conventions["vertical"] = vertical_axis(sample, self.layout)

    def _settled(self, count: int, take: Callable[[list[int]], ItemsLike]) -> Self:
        """One that prepares every chunk of `count` items alike, though this one be not fitted."""
        if self.layout is None or hasattr(self, "_conventions"):
            return self
        twin = copy(self)
        with suppress(ValueError):  # the chunk that holds a faulty item reports it
            DescriptorTransformer._learn(twin, take(voters(range(count))))
        return twin

    def _joints(self, X: ItemsLike) -> Any:
        return _joints_of(X)

    def _describe(self, X: ItemsLike, *, progress: bool) -> Any:
        X = _joints_of(X)
        with self._placement(X) as place:
            sequences = place(self._preprocess(X))
            return self._apply(sequences, progress=progress, **self._options())

    def _apply(self, sequences: Sequences, **options: Any) -> Any:
        try:
            return to_host(type(self)._operator(sequences, **options))
        except WrongUnitError:
            if self._refuses_wrong_units:
                raise
        with config_context(check_values=False):
            return to_host(type(self)._operator(sequences, **options))

    def _preprocess(self, sequences: Sequences) -> Any:
        if self.layout is None:
            if self.align is not None:
                raise ValueError(f"align={self.align!r} needs a layout; pass layout=")
            return sequences
        return preprocess(to_host(sequences), self.layout, **self._steps())

    def _steps(self) -> dict[str, Any]:
        """The options of `preprocess`."""
        steps = {"align": self.align, "vertical": self.vertical, "coordinates": self.coordinates}
        learnt = getattr(self, "_conventions", {})
        return {name: learnt.get(name) if x is None else x for name, x in steps.items()}

    def _identity(self) -> Any:
        """With the steps of the preparation wherever the parameters alone do not tell them."""
        kind, state = super()._identity()
        state.pop("_conventions", None)
        if self.layout is not None:
            steps = self._steps()
            resized = steps.get("scale") == "body" and self.layout.bone_lengths
            if resized or (self.align and self.vertical is None and steps["vertical"] != 1):
                state["steps"] = steps
        return kind, state

    def _options(self) -> dict[str, Any]:
        return {k: x for k, x in self.get_params(deep=False).items() if k not in _NOT_PASSED_ON}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = getattr(self, "n_components", None) is not None
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = self.layout is not None
        return tags


def _joints_of(X: ItemsLike) -> Any:
    """Of clips that are dicts of modalities, the joints; other sequences as they are."""
    clips = objects_as_list(X)
    if not (isinstance(clips, list | tuple) and clips and isinstance(clips[0], Mapping)):
        return X
    for i, clip in enumerate(clips):
        if not (isinstance(clip, Mapping) and JOINTS in clip):
            raise ValueError(f"X[{i}] has no {JOINTS!r}; only SCKPlus describes scores alone")
    return [clip[JOINTS] for clip in clips]


@dataclass(eq=False, repr=False, kw_only=True)
class Pooled(DescriptorTransformer):
    gamma: float = 0.36
    bandwidth: float = 0.6
    order: int = 3
    method: str = "tepn"
    weighted: bool = True
    ridge: float = RIDGE
    centre: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class SCK(Pooled):
    r"""A transformer to the sequence compatibility kernel's descriptor: where joints are when.

    Let :math:`\phi` encode a number by Gaussian bumps. In each frame a joint at x gives

    .. math:: v = [\sqrt{1 - b}\, \phi(x);\ \sqrt{b}\, \phi(t)] ,

    and the joint's part of the descriptor is the normalised mean of :math:`v \otimes v \otimes v`.
    `X` is a list of (frames, joints, coordinates) sequences, or of dicts that hold them under
    "joints". The transformer needs no fitting.

    Parameters
    ----------
    layout : Layout, optional
        With a layout, `X` holds raw sequences. They are centred, and given the layout's reference
        bones or, if it has none, scaled by the skeleton's size. Without one, `X` is taken as it is.
    align : {None, "sequence", "frame"}
        Turn the body to face one way, once for the sequence or in every frame. It needs a layout.
    vertical : {0, 1, 2}, optional
        The axis that points up or down. By default the training bodies tell.
    coordinates : {2, 3}, optional
        2 if a third column holds confidences, and 3 if it is a depth. By default the values tell.
    n_pivots, bandwidth, pivot_range
        How many Gaussian bumps encode each coordinate, their width, and the interval that they
        span.
    n_time_pivots, time_bandwidth, time_pivot_range
        How many bumps encode time, which runs from 0 to 1, their width, and the interval they span.
    time_weight : float
        The share b of time, from 0 to 1.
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

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1)
    >>> SCK(data.layout).transform(data.sequences).shape
    (8, 35420)

    See Also
    --------
    tenskern.descriptors.sck : The same on any backend, with gradients.
    SCKPlus : The same over sliding windows.

    References
    ----------
    Koniusz, Wang and Cherian, *Tensor Representations for Action Recognition*, Eq. 7-18.
    """

    n_time_pivots: int = 6
    time_bandwidth: float = 0.5
    time_weight: float = 0.5

    _operator = sck
