"""A stored matrix on its way to its folder: begun, resumed, refused or replaced."""

import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._store import (
    Folder,
    Grid,
    Record,
    draft_of,
    ensure_disk,
    read_metadata,
    write_metadata,
)

_BEGUN = ".tenskern-*.part"  # what `atomic_file` leaves when it is killed
_OWN = re.compile(r"zarr\.json|c|id-\w+|\.tenskern-\w+\.part|\.DS_Store")  # in a matrix's folder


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
        if path.exists():  # what replaces a private matrix is private from the start
            shutil.copymode(path, self.root)
        write_metadata(job, grid, self.record)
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
        write_metadata(self.folder.path / "zarr.json", self.folder.grid, self.record)
        if self.path.exists():
            shutil.copymode(self.path, self.folder.path)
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
    folder = Folder(path, grid, found.run)
    if not change and not folder.first_lost():
        return True
    if others := sorted(x.name for x in path.iterdir() if not _OWN.fullmatch(x.name)):
        raise FileExistsError(
            f"{path} also holds {others[0]!r}, which would be lost with it; move that out, or "
            "choose another name"
        )
    return False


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
