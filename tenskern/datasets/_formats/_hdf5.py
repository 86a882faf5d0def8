"""HDF5 files: SLEAP's analysis, DeepLabCut's and pandas' tables, and plain or MATLAB's arrays."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import needs_extra
from tenskern.datasets._formats._columns import Columns
from tenskern.datasets._formats._limits import check_unpacked, naming_damage
from tenskern.datasets._formats._pickles import unpickled

_DEEPLABCUT = ["scorer", "individuals", "bodyparts", "coords"]
_PLUGINS = (305, 307, 32001, 32026)  # the filters of PyTables: LZO, bzip2, Blosc and Blosc2
_SLEAP_AXES = ["track", "xy", "node", "frame"]


@contextmanager
def datasets_in(file: Path) -> Iterator[dict[str, Any]]:
    """The file's own data sets by name, unread. Nothing that lies in another file is among them."""
    with needs_extra("formats", f"reading {file}"):
        import h5py
    with naming_damage(file), h5py.File(file, "r", locking=False) as root:
        items: dict[str, Any] = {}
        root.visititems(items.__setitem__)  # it follows neither soft nor external links
        sets = {name: x for name, x in items.items() if isinstance(x, h5py.Dataset)}
        yield {k: x for k, x in sets.items() if not (x.is_virtual or x.external or k[0] == "#")}


def loaded(file: Path, data: Any) -> Any:
    """A data set's values. Its stated shape is checked first, since zeros pack to nothing."""
    chunk = np.prod(data.chunks or 0, dtype=float)
    check_unpacked(file, int(max(data.size or 0, chunk)) * max(data.dtype.itemsize, 8))
    steps = data.id.get_create_plist()
    if any(steps.get_filter(i)[0] in _PLUGINS for i in range(steps.get_nfilters())):
        raise ValueError(f"{file} is compressed by a plug-in; save it with complib='zlib' or gzip")
    return data[()]


def hdf5_table(file: Path, key: str | None) -> Columns | None:
    """SLEAP's tracks or pandas' table, or None if the file holds neither."""
    with datasets_in(file) as sets:
        if "tracks" in sets and "node_names" in sets:
            parts = _sleap(file, sets)
        elif keys := {x.parent.name[1:] for x in sets.values() if "pandas_type" in x.parent.attrs}:
            if len(chosen := keys & {key} or keys) > 1:
                raise ValueError(f"{file} has the tables {sorted(keys)}; give the key of one")
            parts = _pandas(file, sets, chosen.pop())
        else:
            return None
    index, labels, columns, levels = parts
    headings = [[str(x) for x in row] for row in zip(levels, *labels, strict=False)]
    return Columns(file, headings, [index, *columns])


def _sleap(file: Path, sets: dict[str, Any]) -> Any:
    """The tracks as DeepLabCut would list them. Newer files name the order of their axes."""

    def ordered(name: str, axes: list[str]) -> Any:
        own = json.loads(sets[name].attrs.get("dims", "null")) or axes
        return loaded(file, sets[name]).transpose([own.index(axis) for axis in axes])

    values, entries = ordered("tracks", _SLEAP_AXES), ["x", "y"]
    if "point_scores" in sets:
        scores = ordered("point_scores", ["track", "node", "frame"])
        values, entries = np.concatenate([values, scores[:, None]], axis=1), [*entries, "score"]
    nodes = [name.decode() for name in loaded(file, sets["node_names"])]
    labels = [("", i, node, x) for i in range(len(values)) for node in nodes for x in entries]
    columns = values.swapaxes(1, 2).reshape(len(labels), values.shape[-1])
    return np.arange(values.shape[-1]), labels, columns, _DEEPLABCUT


def _pandas(file: Path, sets: dict[str, Any], key: str) -> Any:
    """The index, labels and columns of a frame, and its levels' names. Labels are pickled."""

    def pickled(owner: Any, name: str) -> Any:
        return unpickled(f"{file}, attribute {name}", io.BytesIO(bytes(owner.attrs[name])))

    def stored(axis: str) -> list[Any]:
        """One axis of the fixed format. Each level is its distinct labels, and codes for them."""
        if f"{key}/{axis}" in sets:
            return [(x,) for x in loaded(file, sets[f"{key}/{axis}"]).astype(str)]
        count, levels = sum(x.startswith(f"{key}/{axis}_level") for x in sets), []
        for i in range(count):
            names, codes = (loaded(file, sets[f"{key}/{axis}_{x}{i}"]) for x in ("level", "label"))
            levels.append(np.char.decode(names.astype(bytes))[codes])
        return list(zip(*levels, strict=True))

    if (table := sets.get(f"{key}/table")) is not None:
        rows, order = loaded(file, table), pickled(table.parent, "non_index_axes")[0][1]
        names = pickled(table.parent, "values_cols")
        blocks = [(pickled(table, f"{x}_kind"), rows[x].reshape(len(rows), -1)) for x in names]
        index, name = rows["index"], None
        with suppress(KeyError, ValueError):  # an index of dates pickles classes, which are refused
            name = pickled(table.parent, "info")["index"]["index_name"]
    else:
        order, index = stored("axis0"), np.array(["/".join(x) for x in stored("axis1")])
        name = sets[f"{key}/axis1"].attrs.get("name") if f"{key}/axis1" in sets else None
        name = name.decode() if isinstance(name, bytes) and name != b"N." else None  # pickled None
        names = [x[len(key) + 1 : -7] for x in sets if x.startswith(key) and x.endswith("_values")]
        blocks = [(stored(f"{x}_items"), loaded(file, sets[f"{key}/{x}_values"])) for x in names]
    if any(block.dtype.hasobject for _, block in blocks):
        raise ValueError(f"{file} has pickled columns of text; save it with format='table'")
    found = {k: x for labels, block in blocks for k, x in zip(labels, block.T, strict=True)}
    columns = [index, *(found[label] for label in order)]
    columns = [np.char.decode(x) if x.dtype.kind == "S" else x for x in columns]
    labels = [x if isinstance(x, tuple) else (x,) for x in order]
    levels = {3: ["scorer", *_DEEPLABCUT[2:]], 4: _DEEPLABCUT}.get(len(labels[0]), [name or ""] * 2)
    return columns[0], labels, columns[1:], levels
