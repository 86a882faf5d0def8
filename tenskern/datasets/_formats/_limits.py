"""The limits on what is read. Each is checked before the work that it guards."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenskern._engine import TooLargeError
from tenskern._utils import host_memory

MAX_TEXT_BYTES = 2 * 10**9  # a table or a JSON file
MAX_BINARY_BYTES = 50 * 10**9  # a file of arrays, packed or unpacked
MAX_NESTING = 100  # of lists and objects, and of folders
MAX_PEOPLE = 1000  # without ids in one frame; matching them takes cubic time

_ALWAYS_FITS = 2**22


def check_size(what: str, size: int, limit: int) -> None:
    """Refuse `size` bytes above the limit. `what` begins the sentence, as in "a.csv has"."""
    if size > limit:
        raise TooLargeError(
            f"{what} {_shown(size)}, and the limit is {_shown(limit)}; split it into several files"
        )


def check_file(file: Path, limit: int, copies: int) -> None:
    """Refuse a file above the limit, or one of which memory cannot hold so many copies."""
    size = file.stat().st_size
    check_size(f"{file} has", size, limit)
    check_memory(f"{file}, a file of {_shown(size)},", copies * size)


def check_memory(what: object, needed: int) -> None:
    """Refuse to read something that takes more bytes than this process may use."""
    if needed > _ALWAYS_FITS and needed > (limit := host_memory()):
        raise TooLargeError(
            f"{what} takes about {_shown(needed)} to read, and the limit on this process's memory "
            f"is {_shown(limit)}; split it into several files"
        )


def check_nesting(what: object, depth: int) -> None:
    """Refuse containers or folders that lie too deep within each other."""
    if depth > MAX_NESTING:
        raise ValueError(
            f"{what} is nested too deeply to hold skeletons: {depth:,} levels, and the limit is "
            f"{MAX_NESTING}"
        )


def check_unpacked(file: Path, size: int) -> None:
    """Refuse a file that unpacks to more than the limit, or than memory holds."""
    check_size(f"{file} unpacks to", size, MAX_BINARY_BYTES)
    check_memory(f"{file}, once unpacked,", size + size // 2)


@contextmanager
def naming_damage(file: Path) -> Iterator[None]:
    """Turn whatever a binary parser raises for damaged bytes into an error that names the file."""
    try:
        yield
    except TooLargeError:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith(str(file)):
            raise
        if re.search("allow_pickle|Python objects in dtype", str(error)):
            raise ValueError(
                f"{file} holds pickled objects, which are never read; save sequences of different "
                "lengths with numpy.savez(file, *sequences), or give the key of a plain array"
            ) from None
        raise ValueError(f"{file} is damaged or cut short: {error}") from None


@contextmanager
def naming_exhaustion(file: object) -> Iterator[None]:
    """Name the file at which memory runs out, as it can when many files each fit alone."""
    try:
        yield
    except TooLargeError:
        raise
    except MemoryError:
        raise TooLargeError(
            f"{file} does not fit in what is left of this process's memory, whose limit is "
            f"{_shown(host_memory())}; read fewer or smaller files, or use open_sequences"
        ) from None


def _shown(size: float) -> str:
    size = min(size, 10**30)  # a damaged header can claim more than a float holds
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
