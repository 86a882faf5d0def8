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
from dataclasses import asdict, dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tenskern._arrays import HostArray
from tenskern._store._files import atomic_file
from tenskern._store._migrations import VERSIONS
from tenskern._utils import printable_errors

FORMAT_VERSION = VERSIONS["matrix"]
DTYPES = ("float32", "float64")

Index: TypeAlias = tuple[int, int]
Location: TypeAlias = str | os.PathLike[str]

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

    def write(self, index: Index, block: HostArray) -> None:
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


@printable_errors()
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


def write_metadata(file: Path, grid: Grid, record: Record) -> None:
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
