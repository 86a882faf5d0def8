"""The files of ``fit --targets`` and of ``predict`` with its model: arrays, and their targets."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tenskern._arrays import Array, HostArray, ItemsLike
from tenskern.cli._train_labels import LabelRow, label_rows, rows_in_order
from tenskern.datasets._internal import is_number, load_arrays, matlab_arrays

FORMATS = ".npy, .npz, .mat, .h5 or Zarr"
_MATLAB = (".mat", ".h5", ".hdf5")
_MOST_CLASSES, _FEWEST_OF_A_CLASS = 20, 8
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Targets:
    """Each tensor's target as text, where it was read, and its group if there are any."""

    values: list[str]
    places: list[str]
    groups: list[str] | None = None

    @classmethod
    def read(
        cls, file: Path, count: int, names: list[str] | None, target: str | None, groups: str | None
    ) -> "Targets":
        """From a table or an array file. Without `names` its rows are in the tensors' order."""
        if file.suffix.lower() in (".npy", ".npz", *_MATLAB):
            if names is not None:
                raise ValueError(f"{file} names no files; for a folder, give a table of targets")
            values, places = _column(file, target, count), [f"{file}[{i}]" for i in range(count)]
            return cls(values, places, _column(file, groups, count) if groups else None)
        if names is None:
            rows = rows_in_order(file, count, target=target, other=groups)
        else:
            found = label_rows(file, names, target=target, other=groups)
            rows = [_only(file, found[name]) for name in names]
        subjects = [row.cells[groups.lower()] if groups else row.subject or "" for row in rows]
        places = [f"{file}, line {row.line}" for row in rows]
        return cls([row.label for row in rows], places, subjects if any(subjects) else None)

    def are_amounts(self) -> bool:
        """Whether they are mostly numbers, with fractions or with too many values for classes."""
        numbers = [x for x in map(_number, self.values) if x is not None]
        if 2 * len(numbers) <= len(self.values):
            return False
        distinct = len(set(numbers))
        many = distinct > _MOST_CLASSES and len(numbers) < _FEWEST_OF_A_CLASS * distinct
        return many or not all(x.is_integer() for x in numbers)

    def amounts(self) -> HostArray:
        numbers = [_number(text) for text in self.values]
        for number, text, place in zip(numbers, self.values, self.places, strict=True):
            if number is None or not np.isfinite(number):
                raise ValueError(
                    f"{place}: {text!r} is not a number; for classes, pass --task classify"
                )
        if all(_THOUSANDS.fullmatch(x) for x in self.values if "," in x):
            for text, place in zip(self.values, self.places, strict=True):
                if "," in text:
                    raise ValueError(
                        f"{place}: the comma of {text!r} may mark thousands; remove it"
                    )
        return np.array(numbers)

    def classes(self) -> HostArray:
        """Whole numbers if they all are, so that 1 and 1.0 are one class; otherwise the text."""
        numbers = [x for x in map(_number, self.values) if x is not None]
        whole = [int(x) for x in numbers if x.is_integer() and abs(x) < 2**53]
        return np.array(whole if len(whole) == len(self.values) else self.values)


def read_tensors(path: Path, key: str | None) -> tuple[ItemsLike, list[str] | None]:
    """A file's array; or the arrays of a folder's ``.npy`` files, and their names."""
    from tenskern.distributed._internal import opened

    if path.is_dir() and not any((path / name).exists() for name in ("zarr.json", ".zarray")):
        files = sorted(file for file in path.rglob("*.npy") if not file.name.startswith("."))
        if not files:
            raise ValueError(f"{path} holds no .npy files; give an array file: {FORMATS}")
        return [np.array(opened(file)) for file in files], [str(file) for file in files]
    if path.is_dir() or path.suffix.lower() == ".npy":
        array = opened(path)
    else:
        array = _chosen(path, key, "--key", columns=False)
    if not array.ndim:
        raise ValueError(f"{path} holds one number, and no tensors")
    return array, None


def _chosen(file: Path, key: str | None, option: str, *, columns: bool) -> Array:
    """The array that `key` names, or else the only one that is, or is not, a single column."""
    if file.suffix.lower() not in (".npy", ".npz", *_MATLAB):
        raise ValueError(f"{file} is not an array file: {FORMATS}")
    matlab = file.suffix.lower() in _MATLAB
    arrays = matlab_arrays(file) if matlab else load_arrays(file, None)[0]
    suitable = [k for k, x in arrays.items() if x.size > 1 and (x.squeeze().ndim == 1) == columns]
    if key is None and len(suitable) == 1:
        key = suitable[0]
    if key is None or key not in arrays:
        listed = ", ".join(f"{name} {x.shape}".strip() for name, x in list(arrays.items())[:10])
        raise ValueError(f"{file} has the arrays {listed or 'none'}; name one with {option}")
    return arrays[key]


def _column(file: Path, key: str | None, count: int) -> list[str]:
    values = _chosen(file, key, "--target", columns=True).squeeze()
    if values.shape != (count,):
        raise ValueError(
            f"{file} has values of shape {values.shape}, but there are {count} tensors"
        )
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise ValueError(f"{file}[{np.isnan(values).argmax()}] is NaN; leave that tensor out")
    return values.astype(str).tolist()


def _only(file: Path, rows: list[LabelRow]) -> LabelRow:
    for row in (row for row in rows[1:] if row.cells != rows[0].cells):
        raise ValueError(f"{file}, line {row.line}: this file is listed before, with other values")
    return rows[0]


def _number(text: str) -> float | None:
    """With a decimal point or a decimal comma."""
    text = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text) if is_number(text) else None
