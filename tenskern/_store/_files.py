"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A stream that replaces `path` if the block succeeds. A bad path fails before the block."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a file; give the output a file's name")
    draft = target.with_name(f".tenskern-{uuid.uuid4().hex}.part")
    try:
        stream = draft.open("xb")
    except OSError as error:
        raise OSError(f"cannot write {path} in {target.parent}: {error.strerror}") from None
    try:
        with stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
