"""Tables that come as typed columns: those of pandas, Parquet and C3D."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import needs_extra
from tenskern.datasets._formats._limits import check_unpacked, naming_damage
from tenskern.datasets._formats._sheet import Sheet, cell_value

# The points that a C3D file lists under these names are a model's outputs, not markers.
_NO_MARKERS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")


class Columns(Sheet):
    """A `Sheet` of arrays, whose numbers never pass through text."""

    def __init__(
        self, file: Path, headings: list[list[str]], columns: list[Any], fps: float | None = None
    ) -> None:
        if len(columns) < 2 or not len(columns[0]):
            raise ValueError(f"{file} holds no rows of numbers")
        self.file, self.headings, self.fps, self._columns = file, headings, fps, columns
        self.width, self.lines, self._short = len(columns), [*range(1, len(columns[0]) + 1)], []

    def texts(self, column: int) -> list[str]:
        return [
            str(x).strip() if x is not None and x == x else ""
            for x in self._columns[column].tolist()
        ]

    def parsed(self, columns: Sequence[int]) -> Any:
        values = np.empty((len(self), len(columns)))
        for place, i in enumerate(columns):
            numeric = self._columns[i].dtype.kind in "iuf"
            values[:, place] = self._columns[i] if numeric else [*map(cell_value, self.texts(i))]
        return values

    def cell(self, row: int, column: int) -> str:
        return str(self._columns[column][row])


def pandas_columns(name: Path, table: Any) -> Columns:
    """A data frame's index and columns, headed as ``to_csv`` would head them."""
    index, levels = table.index.to_frame(index=False), table.columns.to_frame(index=False)
    headings = []
    keys = [x or "time" * (index.dtypes.iloc[0].kind in "Mm") for x in table.index.names]
    for i, level in enumerate(table.columns.names):
        lead = keys if levels.shape[1] == 1 else [level] * index.shape[1]
        headings.append(["" if x is None else str(x) for x in (*lead, *levels.iloc[:, i])])
    if levels.shape[1] > 1 and any(keys):
        headings.append([*map(str, keys), *[""] * len(levels)])
    columns = []
    for column in (x.iloc[:, i] for x in (index, table) for i in range(x.shape[1])):
        if column.dtype.kind in "Mm":
            column = (column - column.min()).dt.total_seconds()
        kind = float if column.dtype.kind == "f" else object
        gaps = {"dtype": kind, "na_value": np.nan} if column.hasnans else {}
        columns.append(column.to_numpy(**gaps))
    return Columns(name, headings, columns)


def read_parquet(file: Path) -> Any:
    """The data frame in a Parquet file."""
    with needs_extra("formats", f"reading {file}"):
        import pandas  # noqa: F401
        from pyarrow import Table
        from pyarrow.parquet import ParquetFile
    with naming_damage(file), file.open("rb") as stream:
        sizes = (parquet := ParquetFile(stream)).metadata
        groups = map(sizes.row_group, range(sizes.num_row_groups))
        size = sum(x.total_byte_size + 8 * x.num_rows * x.num_columns for x in groups)
        check_unpacked(file, size)
        batches = []
        for batch in parquet.iter_batches(1024):  # repeated text and lists unpack past that size
            check_unpacked(file, size := size + batch.nbytes)
            batches.append(batch)
        return Table.from_batches(batches, parquet.schema_arrow).to_pandas()


def read_c3d(file: Path) -> Columns:
    """The labelled markers of a C3D file, headed as Vicon's tables are."""
    with needs_extra("formats", f"reading {file}"):
        import c3d
    check_unpacked(file, 3 * file.stat().st_size)
    with naming_damage(file), file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        reader = c3d.Reader(stream)

        def listed(*names: str) -> list[str]:
            found = filter(None, (reader.get(f"POINT:{name}") for name in names))
            return [x.strip() for labels in found for x in np.ravel(labels.string_array)]

        others, count = {"", *listed(*_NO_MARKERS)}, reader.point_used
        labels = listed("LABELS", "LABELS2")[:count] or [f"marker {i}" for i in range(count)]
        if not (kept := [i for i, x in enumerate(labels) if x not in others and x[0] != "*"]):
            raise ValueError(f"{file} has no labelled markers")
        points = np.array([x[kept, :4] for _, x, _ in reader.read_frames()])
        if len(points) != reader.frame_count:
            raise ValueError(f"it ends after {len(points)} of its {reader.frame_count} frames")
        frames, fps = reader.first_frame + np.arange(len(points)), float(reader.point_rate)
        places = np.where(points[..., 3:] < 0, np.nan, points[..., :3]).reshape(len(points), -1)
    headings = [["", "", *(labels[i] for i in kept for _ in "xyz")], ["frame", "sub frame"]]
    headings[1] += "xyz" * len(kept)
    return Columns(file, headings, [frames, 0 * frames, *places.T], fps if fps > 0 else None)
