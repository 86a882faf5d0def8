"""The stored format: an uncompressed Zarr v3 array, built under another name and then renamed.

    NAME/zarr.json           Zarr's metadata; this library's part is attributes["tenskern"]
    NAME/c/I/J               chunk (I, J): little-endian numbers in C order, padded to full size
    NAME/id-RUN              empty; lets a reader see that the folder was replaced under it

Until its last chunk is written the folder is NAME.partial/RUN and has no zarr.json, so
neither this library nor Zarr opens it. NAME.partial/job says what it will be.
"""

import json
import math
import os
import shutil
from dataclasses import asdict, dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tenskern._utils import atomic_file
from tenskern.learn._internal import ensure_disk

FORMAT_VERSION = 1
DTYPES = ("float32", "float64")

Index: TypeAlias = tuple[int, int]
Location: TypeAlias = str | os.PathLike[str]

_BEGUN = ".tenskern-*.part"  # what `atomic_file` leaves when it is killed
_ENCODING = {
    "zarr_format": 3,
    "node_type": "array",
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
    "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
}


@dataclass(frozen=True)
class Grid:
    """A matrix cut into chunks."""

    shape: Index
    chunks: Index
    dtype: str

    @property
    def counts(self) -> Index:
        return -(-self.shape[0] // self.chunks[0]), -(-self.shape[1] // self.chunks[1])

    @property
    def disk_dtype(self) -> Any:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.disk_dtype.itemsize

    def indices(self) -> list[Index]:
        return list(product(range(self.counts[0]), range(self.counts[1])))

    def span(self, axis: int, place: int) -> slice:
        size = self.chunks[axis]
        return slice(place * size, min((place + 1) * size, self.shape[axis]))


@dataclass(frozen=True)
class Record:
    """What a matrix holds, and a digest of what it was computed from."""

    run: str  # unique to one writing of the matrix, however often that was resumed
    fingerprint: str
    sample: list[float]  # a few of its entries, which change if the computation does
    settings: dict[str, Any]
    names: list[str] | None


@dataclass(frozen=True)
class Folder:
    """The chunks of one matrix. It is small, so that tasks can carry it."""

    path: Path
    grid: Grid
    run: str

    @property
    def marker(self) -> Path:
        return self.path / f"id-{self.run}"

    def file(self, index: Index) -> Path:
        return self.path / "c" / str(index[0]) / str(index[1])

    def has(self, index: Index) -> bool:
        try:
            return self.file(index).stat().st_size == self.grid.chunk_bytes
        except (FileNotFoundError, NotADirectoryError):
            return False

    def missing(self) -> list[Index]:
        return [index for index in self.grid.indices() if not self.has(index)]

    def first_lost(self) -> Path | None:
        """A file that is absent or cut short, if there is one."""
        rows, columns = self.grid.counts
        every = ((i, j) for i in range(rows) for j in range(columns))
        lost = next((self.file(index) for index in every if not self.has(index)), None)
        return lost or (None if self.marker.exists() else self.marker)

    def ensure_present(self) -> None:
        if not self.marker.exists():
            raise FileNotFoundError(
                f"{self.path} was moved or replaced, or this machine does not see it; every "
                "worker needs the same file system, under the same path"
            )

    def write(self, index: Index, block: Any) -> None:
        self.ensure_present()
        if short := self.grid.chunks[1] - block.shape[1]:
            block = np.pad(block, ((0, 0), (0, short)))
        with atomic_file(self.file(index)) as stream:
            stream.write(np.ascontiguousarray(block, self.grid.disk_dtype).data)
            stream.truncate(self.grid.chunk_bytes)


def located(path: Location) -> Path:
    """`path` made absolute, so that it means the same to every worker."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a folder, got {type(path).__name__}")
    if "://" in os.fspath(path):
        raise ValueError(f"path must be on a mounted file system, got the URL {path!r}")
    return Path(path).resolve()


def draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def read_metadata(file: Path) -> tuple[Grid, Record]:
    """The content of a zarr.json, or of the job file of a draft."""
    try:
        content = json.loads(file.read_bytes())
        own = content.get("attributes", {}).get("tenskern")
        version = own and own["format_version"]
        if version == FORMAT_VERSION:
            return _parsed(content, own)
        newer = version and version > FORMAT_VERSION
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{file} is damaged ({error!r}); delete its folder, and store it again"
        ) from None
    if newer:
        raise ValueError(
            f"{file.parent} has format version {version}, but this tenskern reads up to "
            f"{FORMAT_VERSION}; upgrade tenskern"
        )
    raise ValueError(
        f"{file.parent} was not written by tenskern, which neither reads nor replaces it"
    )


def _parsed(content: dict[str, Any], own: dict[str, Any]) -> tuple[Grid, Record]:
    if any(content[key] != value for key, value in _ENCODING.items()):
        raise ValueError("its chunks were encoded anew")
    rows, columns = content["shape"]
    height, width = content["chunk_grid"]["configuration"]["chunk_shape"]
    grid = Grid((rows, columns), (height, width), content["data_type"])
    record = Record(**{field.name: own[field.name] for field in fields(Record)})
    sizes_fit = all(type(size) is int and size > 0 for size in (*grid.shape, *grid.chunks))
    names_fit = record.names is None or len(record.names) == rows
    if not (isinstance(record.settings, dict) and np.isfinite(np.max(record.sample))):
        raise ValueError("its settings or sample are impossible")
    if not (sizes_fit and names_fit and grid.dtype in DTYPES and record.run.isalnum()):
        raise ValueError("its sizes, names or dtype are impossible")
    return grid, record


def _write_metadata(file: Path, grid: Grid, record: Record) -> None:
    content = {
        **_ENCODING,
        "shape": grid.shape,
        "data_type": grid.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid.chunks}},
        "fill_value": "NaN",  # what Zarr shows for a chunk that was lost
        "attributes": {"tenskern": {"format_version": FORMAT_VERSION, **asdict(record)}},
    }
    with atomic_file(file) as stream:
        stream.write(json.dumps(content, indent=1, allow_nan=False).encode())


class Draft:
    """A matrix on its way to `path`: new, or as an earlier run left it."""

    def __init__(self, path: Path, grid: Grid, record: Record, overwrite: bool) -> None:
        self.path, self.root, self.record = path, draft_of(path), record
        self.overwrite = overwrite
        job = self.root / "job"
        if job.exists():
            begun, earlier = read_metadata(job)
            if not (change := difference(earlier, record)):
                grid, self.record = begun, earlier
            elif overwrite:
                _remove(self.root)
            else:
                raise FileExistsError(
                    f"{self.root} was begun with {change}; resume it as it was begun, or "
                    "overwrite it to start again"
                )
        elif self.root.is_file() or any(not x.match(_BEGUN) for x in self.root.glob("*")):
            raise FileExistsError(f"{self.root} is in the way; move it, or store elsewhere")
        self.folder = Folder(self.root / self.record.run, grid, self.record.run)
        self.missing = set(self.folder.missing())
        ensure_disk(path.parent, len(self.missing) * grid.chunk_bytes, str(path))
        self.root.mkdir(exist_ok=True)
        _write_metadata(job, grid, self.record)
        for row in range(grid.counts[0]):
            self.folder.file((row, 0)).parent.mkdir(parents=True, exist_ok=True)
        self.folder.marker.touch()
        self._sweep()

    def finish(self) -> None:
        """Give the matrix its name. An older one of that name lasts until this moment."""
        if lost := self.folder.first_lost():
            raise OSError(
                f"{lost} was written, but cannot be seen here; store again "
                "to resume, once every worker shares this file system"
            )
        holds_already(self.path, self.record, self.overwrite)  # refuses what has come since
        self._sweep()
        _write_metadata(self.folder.path / "zarr.json", self.folder.grid, self.record)
        if self.path.exists():
            shutil.rmtree(self.root / "replaced", ignore_errors=True)
            self.path.rename(self.root / "replaced")
        self.folder.path.rename(self.path)
        _remove(self.root)

    def drop_if_empty(self) -> None:
        """After a failure, leave no draft that has nothing to resume."""
        if not any(map(self.folder.has, self.folder.grid.indices())) and self.root.exists():
            _remove(self.root)

    def _sweep(self) -> None:
        """Remove the chunks that killed writers had begun."""
        for file in self.folder.path.rglob(_BEGUN):
            file.unlink(missing_ok=True)


def _remove(draft: Path) -> None:
    for entry in draft.iterdir():  # the job file goes last, so that a kill leaves a draft
        if entry.is_dir():
            shutil.rmtree(entry)
    shutil.rmtree(draft)


def check_target(path: Path) -> None:
    """Refuse a place that cannot be written, or that holds anything but a stored matrix."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: {path.parent} is not a folder")
    if path.exists() and not (path / "zarr.json").is_file():
        raise FileExistsError(f"{path} exists, and is no stored matrix; choose another name")


def holds_already(path: Path, record: Record, overwrite: bool) -> bool:
    """Whether the finished matrix is at `path`. Anything else there must be ours to replace."""
    check_target(path)
    if not path.exists():
        return False
    grid, found = read_metadata(path / "zarr.json")
    change = difference(found, record)
    if change and not overwrite:
        raise FileExistsError(f"{path} was computed with {change}; overwrite it, or rename it")
    return not change and not Folder(path, grid, found.run).first_lost()


def drop_spent_draft(path: Path, record: Record) -> None:
    """Remove what a run that was killed in its last step left beside the finished matrix."""
    job = draft_of(path) / "job"
    if job.is_file() and not difference(read_metadata(job)[1], record):
        _remove(job.parent)


def difference(earlier: Record, record: Record) -> str | None:
    """How an earlier computation differs from this one, in words."""
    if earlier.fingerprint != record.fingerprint:
        before, now = _flat(earlier.settings), _flat(record.settings)
        for key in now:
            if key not in ("tenskern", "backend", "device") and before.get(key) != now[key]:
                return f"{key}={before.get(key)!r}, not {now[key]!r}"
        if earlier.names != record.names:
            return "other inputs, or inputs under other names"
        return "other inputs, or another function"
    old, new = np.array(earlier.sample), np.array(record.sample)
    # A hundredth is far beyond a change of backend.
    if old.shape != new.shape or np.abs(old - new).max() > 1e-2 * np.abs(old).max():
        return "a function that gave other values"
    return None


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value) if isinstance(value, dict) else {key: value}
    return flat
