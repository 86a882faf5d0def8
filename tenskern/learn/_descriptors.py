"""The skeleton descriptors as transformers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from tenskern.backend._call import survey
from tenskern.backend._collection import Collection, listed
from tenskern.backend._ops import using_backend
from tenskern.backend._options import whole
from tenskern.descriptors import dck, dck_plus, sck, sck_plus
from tenskern.descriptors._dck_plus import WINDOW_LENGTH
from tenskern.descriptors._modalities import JOINTS
from tenskern.descriptors._pivots import COORDINATES, TIME
from tenskern.descriptors._sck_plus import WINDOW_LENGTHS
from tenskern.learn._action_fusion import DescriptorScaler, make_fusion
from tenskern.learn._base import BackendEstimator, to_host
from tenskern.skeleton import Layout, preprocess, split_bodies
from tenskern.skeleton._limbs import limb_joints
from tenskern.skeleton._raw import check_layout, occupied

__all__ = ["DCK", "SCK", "DCKPlus", "DescriptorScaler", "SCKPlus", "make_fusion"]

_NOT_PASSED_ON = ("layout", "align", "vertical", "n_components", "backend", "device")


@dataclass(eq=False, repr=False)
class _Descriptor(TransformerMixin, BackendEstimator):  # type: ignore[misc]
    layout: Layout | None = None
    _: KW_ONLY
    align: str | None = None
    vertical: int = 1
    n_pivots: int = 5
    pivot_range: tuple[float, float] = COORDINATES
    time_pivot_range: tuple[float, float] = TIME
    function: str = "power"
    entry_gamma: float = 1.0
    progress: bool = False
    backend: str | None = None
    device: str | None = None

    _operator: ClassVar[Callable[..., Any]]
    _steps: ClassVar[dict[str, Any]] = {}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Nothing is learnt."""
        return self

    def transform(self, X: Any) -> Any:
        """The (n, size) descriptors of a list of sequences, or of one array of them."""
        with self._placement(X) as place:
            return to_host(type(self)._operator(place(self._prepared(X)), **self._options()))

    def _prepared(self, sequences: Any) -> Any:
        if self.layout is None:
            if self.align is not None:
                raise ValueError(f"align={self.align!r} needs a layout; pass layout=")
            return sequences
        check_layout(self.layout)
        scale = None if self.layout.bone_lengths else "skeleton"
        steps = {"align": self.align, "vertical": self.vertical, "scale": scale, **self._steps}
        return preprocess(to_host(sequences), self.layout, **steps)

    def _options(self) -> dict[str, Any]:
        return {k: x for k, x in self.get_params(deep=False).items() if k not in _NOT_PASSED_ON}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = getattr(self, "n_components", None) is not None
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = self.layout is not None
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class _Pooled(_Descriptor):
    gamma: float = 0.36
    bandwidth: float = 0.6
    order: int = 3
    method: str = "tepn"
    weighted: bool = True


@dataclass(eq=False, repr=False, kw_only=True)
class SCK(_Pooled):
    """`tenskern.descriptors.sck` as a transformer, with the same options. It needs no fitting.

    Parameters
    ----------
    layout
        With a layout, `X` holds raw sequences, which `tenskern.skeleton.preprocess` centres and
        gives the layout's reference bones or, if it has none, scales by the skeleton's size.
        Without one, `X` is described as it is.
    align, vertical
        As for `preprocess`.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1)
    >>> SCK(data.layout).transform(data.sequences).shape
    (8, 35420)
    """

    n_time_pivots: int = 6
    time_bandwidth: float = 0.5
    time_weight: float = 0.5

    _operator = sck


@dataclass(eq=False, repr=False, kw_only=True)
class SCKPlus(_Pooled):
    """`tenskern.descriptors.sck_plus` as a transformer, with the same options.

    An item of `X` is a sequence of joints, a (frames, classes) array of scores, or a dict of
    modalities, such as ``{"joints": ..., "rgb": ..., "flow": ...}``.

    Parameters
    ----------
    layout, align, vertical
        As for `SCK`. Frames that show no body lose their scores too.
    n_components
        Reduce each stream of scores, once rectified, to so many principal components. They are
        all that `fit` learns.

    Attributes
    ----------
    reducers_
        Each stream's fitted ``PCA``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> clips = [{"rgb": rng.random((n, 60)), "flow": rng.random((n, 60))} for n in (9, 7)]
    >>> SCKPlus(n_components=4).fit_transform(clips).shape
    (2, 1771)
    """

    window_lengths: Sequence[int] | int = WINDOW_LENGTHS
    stride: int = 1
    n_time_pivots: Sequence[int] | int = (5, 5, 3)
    time_bandwidth: Sequence[float] | float = 0.5
    time_weight: Sequence[float] | float = 0.5
    modality_weights: Mapping[str, float] | None = None
    rectify: bool = True
    n_components: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the scores' principal components, if `n_components` is set."""
        self.reducers_: dict[str, Any] = {}
        if self.n_components is not None:
            count = whole("n_components", self.n_components)
            if not (streams := self._modalities(X)[1]):
                raise ValueError("n_components reduces scores, but X has none; leave it out")
            for key, stream in streams.items():
                frames = self._frames(key, stream)
                if count > min(frames.shape):
                    raise ValueError(
                        f"n_components={count} is too many for {len(frames)} frames of "
                        f"{frames.shape[1]} scores in {key!r}; pass at most {min(frames.shape)}"
                    )
                self.reducers_[key] = PCA(count, svd_solver="covariance_eigh").fit(frames)
        return self

    def transform(self, X: Any) -> Any:
        """The (n, size) descriptors."""
        check_is_fitted(self)
        options, (poses, streams) = self._options(), self._modalities(X)
        first = next(iter(streams.values())) if poses is None else poses
        with self._placement(first) as place:
            if self.n_components is not None:
                options["rectify"], streams = False, self._reduced(streams)
            streams = {key: place(stream) for key, stream in streams.items()}
            return to_host(sck_plus(place(poses), scores=streams, **options))

    def _modalities(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """The prepared joints, or None, and the streams of scores in the order of their names."""
        items = listed(X)
        first: Any = items[0] if isinstance(items, list | tuple) and items else None
        if isinstance(first, Mapping):
            for i, item in enumerate(items):
                if not (isinstance(item, Mapping) and item and item.keys() == first.keys()):
                    raise ValueError(f"X[{i}] must be a dict of the modalities {sorted(first)}")
            streams = {key: [item[key] for item in items] for key in sorted(first)}
        elif self.layout is None and (np.ndim(first) == 2 or getattr(items, "ndim", 0) == 3):
            streams = {"scores": items}
        else:
            streams = {JOINTS: items}
        if (poses := streams.pop(JOINTS, None)) is None:
            return None, streams
        if self.layout is not None and streams:
            tracks, owners = split_bodies(to_host(poses))
            shown = [occupied(tracks[i]) for i in np.unique(owners, return_index=True)[1]]
            streams = {key: _shown_frames(key, x, shown) for key, x in streams.items()}
        return self._prepared(poses), streams

    def _frames(self, key: str, stream: Any) -> Any:
        """A stream's checked, rectified frames, end to end."""
        name, stream = f"scores[{key!r}]", to_host(stream)
        with using_backend("numpy"):
            collection = Collection(name, stream, survey([(name, stream)]))
            frames = collection.concatenated(slice(0, len(collection)))
        return np.maximum(frames, 0) if self.rectify else frames

    def _reduced(self, streams: dict[str, Any]) -> dict[str, Any]:
        if streams.keys() != self.reducers_.keys():
            raise ValueError(
                f"X has the scores {list(streams)}, but fit saw {list(self.reducers_)}"
            )
        return {
            key: np.split(
                self.reducers_[key].transform(self._frames(key, stream)),
                np.cumsum([len(item) for item in stream])[:-1],
            )
            for key, stream in streams.items()
        }


def _shown_frames(key: str, stream: Any, shown: list[Any]) -> list[Any]:
    for i, (scores, mask) in enumerate(zip(stream, shown, strict=True)):
        if len(scores) != len(mask):
            raise ValueError(
                f"X[{i}] has {len(scores)} frames of {key!r} but {len(mask)} of joints; resample "
                "one to the other"
            )
    return [np.asarray(x)[mask] for x, mask in zip(to_host(stream), shown, strict=True)]


@dataclass(eq=False, repr=False, kw_only=True)
class _Paired(_Descriptor):
    joints: Sequence[int | str] | None = None
    gamma: float = 0.85
    bandwidth: float = 0.3
    n_time_pivots: int = 6
    time_bandwidth: float = 0.3
    lag_bandwidth: float = 0.25
    past_only: bool = False

    _steps: ClassVar[dict[str, Any]] = {"centre": None, "bones": False}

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
    """`tenskern.descriptors.dck` as a transformer, with the same options. It needs no fitting.

    Parameters
    ----------
    layout, align, vertical
        As for `SCK`, but the sequences keep their place and their bones; if the layout has
        reference bone lengths they keep their unit too, which should be metres.
    joints
        Indices, or names in `layout`. With a layout the default is its elbows, hands, knees and
        feet; without one, every joint.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1)
    >>> DCK(data.layout).transform(data.sequences).shape
    (8, 16920)
    """

    _operator = dck


@dataclass(eq=False, repr=False, kw_only=True)
class DCKPlus(_Paired):
    """`tenskern.descriptors.dck_plus` as a transformer, with its options and those of `DCK`.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=1, n_repeats=1)
    >>> DCKPlus(data.layout, joints=["left_hand", "right_hand"]).transform(data.sequences).shape
    (8, 3960)
    """

    window_length: int = WINDOW_LENGTH
    stride: int = 1
    n_start_pivots: int = 4
    start_bandwidth: float = 0.3

    _operator = dck_plus
