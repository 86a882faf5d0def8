"""Room on a disk, and the sole right to write to a path."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tenskern._engine import shown_size


def ensure_disk(folder: Path, size: int, what: str) -> None:
    """Refuse, before any work, to write more than the disk holds."""
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"{what} needs {shown_size(size)} of disk, but {folder} has {shown_size(free)} free; "
            "make room, or choose another folder"
        )


@contextmanager
def claimed(path: Path) -> Iterator[bool]:
    """Yields whether no other job holds `path`. The system ends the claim of a killed process.

    The lock lies beside `path`, since NFS cannot remove a folder that holds an open file.
    """
    lock = FileLock(path.with_name(f".{path.name}.tenskern-lock"), blocking=False)
    with suppress(Timeout):
        lock.acquire()
    if not lock.is_locked:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):  # Windows removes no open file; there filelock does it on release
            Path(lock.lock_file).unlink()
        lock.release()
