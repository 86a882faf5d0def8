"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tenskern._utils import printable


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A stream that replaces `path` if the block succeeds. A bad path fails before the block.

    A link stays, and its target is replaced. The new file has the mode and the group of the old.
    A killed process may leave a ``.tenskern-*.part`` file, which can be deleted.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{printable(path)} is not a file; give the output a file's name")
    draft = target.with_name(f".tenskern-{uuid.uuid4().hex}.part")
    try:
        stream = draft.open("xb")
    except OSError as error:
        problem = f"cannot write {path} in {target.parent}: {error.strerror}"
        raise OSError(printable(problem)) from None
    try:
        with stream:
            if target.exists():
                _take_access(draft, target.stat())
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _take_access(path: Path, old: os.stat_result) -> None:
    """Do so before anything is written, so that a private file's content is never on show."""
    if path.stat().st_gid != old.st_gid:
        with suppress(PermissionError):  # the writer is not in that group
            os.chown(path, -1, old.st_gid)
    shared = path.stat().st_gid == old.st_gid
    path.chmod(old.st_mode & (0o777 if shared else 0o707))
