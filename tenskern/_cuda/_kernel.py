"""A kernel at one set of sizes, and the text that a compiler gets for it."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

C_TYPES = {"float32": "float", "float64": "double"}
OPTIONS = ("--std=c++17",)


@dataclass(frozen=True)
class Kernel:
    """A ``__global__`` function, compiled on first use for each set of constants.

    Attributes
    ----------
    source
        The file's path within the package. The function has the file's name.
    constants
        The names and values of macros, which join ``THREADS`` and ``SHARED_BYTES``.
    threads, items_per_block
        The threads of a block, and how many items they take at a time.
    shared_bytes
        A block's shared memory. The source does not compile if it needs more.
    """

    source: str
    constants: tuple[tuple[str, int | str], ...]
    threads: int
    items_per_block: int = 1
    shared_bytes: int = 0

    @property
    def name(self) -> str:
        return self.source.rpartition("/")[2].removesuffix(".cu")

    @property
    def text(self) -> str:
        """The whole program, which includes no file."""
        macros = (*self.constants, ("THREADS", self.threads), ("SHARED_BYTES", self.shared_bytes))
        defined = "".join(f"#define {name} {value}\n" for name, value in macros)
        return defined + _with_includes("_cuda/prelude.cuh") + _with_includes(self.source)


@cache
def _with_includes(path: str) -> str:
    text = files("tenskern").joinpath(path).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda line: _with_includes(line[1]), text, flags=re.M)
