"""Reading many files, with one progress bar and one warning for those that show nobody."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from tenskern._utils import printable, progress_bar
from tenskern.datasets._formats._limits import naming_exhaustion
from tenskern.datasets._formats._tracks import NobodyError

Result = TypeVar("Result")


def each_file(
    files: list[Path], read: Callable[[Path], Result], progress: bool
) -> Iterator[tuple[Path, Result]]:
    """Each file and its content, without the files that show nobody, unless all do."""
    empty = []
    with progress_bar(progress, len(files), "file") as advance:
        for file in files:
            try:
                with naming_exhaustion(file):
                    content = read(file)
            except NobodyError:
                empty.append(file)
                if len(empty) == len(files):
                    raise
            else:
                yield file, content
            advance(1)
    if empty:
        first = printable(empty[0])
        more = f" and {len(empty) - 1} more" if len(empty) > 1 else ""
        warnings.warn(f"left out {first}{more}: no body in any frame", stacklevel=4)
