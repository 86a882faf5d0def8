"""The tensors that a user passes, read a few at a time, wherever they are kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.utils import check_array

from tenskern._arrays import Array, ItemsLike, Shape
from tenskern._engine import library_of
from tenskern.learn._base import expanded, to_host

_BANDS, _MOST_CHANNELS = 24, 16


@dataclass(frozen=True)
class Batch:
    """Tensors of one shape, with what resampling took from them if they had to be given it."""

    tensors: Array
    lengths: Array | None = None
    spectra: Array | None = None

    def part(self, rows: slice) -> "Batch":
        more = (x if x is None else x[rows] for x in (self.lengths, self.spectra))
        return Batch(self.tensors[rows], *more)


class Tensors:
    """An array in memory or on disk, or a list of tensors whose shapes differ.

    `shape` is that of one tensor. In the modes that are `uneven` it has the median length.
    """

    def __init__(self, X: ItemsLike) -> None:
        self.uneven: tuple[int, ...] = ()
        self.listed = isinstance(X, list | tuple) or _holds_arrays(X)
        if _is_stored(X):
            if np.dtype(X.dtype).kind not in "biuf":
                raise ValueError(f"X must hold real numbers, but its dtype is {X.dtype}")
            self.items, (self.count, *shape) = X, X.shape
        elif self.listed and len(X):
            items = expanded(to_host(list(X)))
            shapes = _common_order([np.shape(item) for item in items])
            self.uneven = tuple(np.flatnonzero(np.ptp(shapes, axis=0)).tolist())
            self.items = [_numbers([x])[0] for x in items] if self.uneven else _numbers(items)
            self.count, shape = len(items), np.ceil(np.median(shapes, axis=0)).tolist()
        else:
            self.items = _numbers(expanded(to_host(X)))
            self.count, *shape = self.items.shape
        self.shape: Shape = tuple(map(int, shape))
        if not self.shape or not self.count or 0 in self.shape:
            raise ValueError(f"X must be (n, ...), with no empty axis; got {(self.count, *shape)}")

    def raw(self, rows: slice | Array) -> Array | list[Array]:
        """The tensors at a slice or at increasing indices, as they are."""
        if not isinstance(self.items, list):
            return np.asarray(self.items[rows])
        return self.items[rows] if isinstance(rows, slice) else [self.items[i] for i in rows]

    def read(self, rows: slice | Array, shape: Shape, uneven: Sequence[int]) -> Batch:
        """The tensors in float64 and in `shape`, for a model whose `uneven` modes varied."""
        raw = self.raw(rows)
        if isinstance(raw, np.ndarray) and raw.shape[1:] == shape and not uneven:
            return Batch(_without_infinity(raw.astype(float)))
        items = [_without_infinity(x.astype(float)) for x in raw]
        tensors = np.array([_resampled(x, shape) for x in items])
        if not uneven:
            return Batch(tensors)
        lengths = np.log([[x.shape[mode] for mode in uneven] for x in items])
        return Batch(tensors, lengths, np.array([_spectrum(x, shape, uneven[0]) for x in items]))


def _is_stored(X: ItemsLike) -> bool:
    """Whether this is an array, such as Zarr's, Dask's or HDF5's, that reads what is indexed."""
    lazy = hasattr(X, "chunks") and hasattr(X, "dtype") and library_of(X) is None
    return (lazy or hasattr(X, "read")) and hasattr(X, "shape") and not hasattr(X, "dims")


def _holds_arrays(X: ItemsLike) -> bool:
    """Whether this is an array of objects, or a pandas Series, with a tensor in each place."""
    objects = getattr(X, "dtype", None) == np.dtype(object) and getattr(X, "ndim", 0) == 1
    return bool(objects and len(X) and np.ndim(next(iter(X))))


def _numbers(X: ItemsLike) -> Array:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    elif isinstance(X, list) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.filled(np.ma.stack(X).astype(float), np.nan)
    X = check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X")
    return X if X.dtype.kind in "biuf" else check_array(X, allow_nd=True, ensure_all_finite=False)


def _common_order(shapes: list[Shape]) -> Array:
    for i, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]) or (0 in shape and shape != shapes[0]):
            raise ValueError(
                f"X[{i}] has shape {shape} and X[0] {shapes[0]}; the tensors of a list must have "
                "the same number of modes, and none may be empty"
            )
    return np.array(shapes)


def _without_infinity(x: Array) -> Array:
    if np.isinf(x).any():
        raise ValueError("X contains infinity; write NaN for an entry that is missing")
    return x


def _resampled(x: Array, shape: Shape) -> Array:
    """One tensor, linearly interpolated. An entry that rests mostly on NaN is NaN."""
    if x.shape == shape:
        return x
    missing = np.isnan(x)
    both = np.stack([np.where(missing, 0, x), ~missing])
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True), start=1):
        if old >= 2 * new:
            both = uniform_filter1d(both, old // new, axis=axis, mode="nearest")
        if old != new:
            places = np.linspace(0, old - 1, new)
            share = (places % 1).reshape(-1, *[1] * (x.ndim - axis))
            below, above = (both.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
            both = below + share * (above - below)
    return both[0] / np.where(both[1] > 0.25, both[1], np.nan)


def _spectrum(x: Array, shape: Shape, mode: int) -> Array:
    """(channels, bands): amplitudes at the tensor's own sampling rate, which resampling changes."""
    x = _resampled(x, (*shape[:mode], x.shape[mode], *shape[mode + 1 :]))
    x = np.moveaxis(x, mode, -1).reshape(-1, x.shape[mode])
    seen = ~np.isnan(x)
    x = np.nan_to_num(x - np.nansum(x, 1, keepdims=True) / seen.sum(1, keepdims=True).clip(1))
    top = np.abs(x).max() or 1.0
    size = 2 * _BANDS * math.ceil(x.shape[1] / _BANDS)
    power = np.abs(np.fft.rfft(x / top, size)[:, 1:]) ** 2 / x.shape[1]
    power = power.reshape(len(x), _BANDS, -1).mean(2)
    starts = np.unique(np.arange(_MOST_CHANNELS) * len(x) // _MOST_CHANNELS)
    return top * np.sqrt(np.add.reduceat(power, starts))
