"""The library's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import Any

from tenskern._utils import check_choice, check_int


@dataclass(frozen=True)
class Config:
    """The settings that every operator follows.

    Attributes
    ----------
    working_memory
        Bytes that a call may use beyond its input and output. None means 512 MiB on a CPU and
        an eighth of a GPU's memory. One item that needs more than this runs alone.
    check_values
        Whether to check that input is finite, symmetric or orthonormal. A GPU must finish its
        queue to answer, so turn this off in loops over trusted data.
    threads
        Threads for NumPy work. None means as many as BLAS may use, so ``OMP_NUM_THREADS``
        and threadpoolctl limits hold.
    precision
        "double" solves spectral problems in float64 whatever the input. "single" solves those
        of float32 and half input in float32, for devices with slow or no float64.
    compiled
        Whether CPU work uses the compiled routines, where Numba is installed, and NumPy runs the
        calls of other backends and their transforms. Off, each backend takes the portable route,
        as on a GPU; the results differ only by rounding.
    cuda_kernels
        Whether CuPy's arrays and PyTorch's CUDA tensors use tenskern's own CUDA kernels for small
        eigenproblems, pooling, principal angles and determinants. **They have not run on a real
        GPU**, so they are off. Each compiles on first use, for each size.

    See Also
    --------
    set_config, config_context, get_config

    Examples
    --------
    >>> Config(threads=2).precision
    'double'
    """

    working_memory: int | None = None
    check_values: bool = True
    threads: int | None = None
    precision: str = "double"
    compiled: bool = True
    cuda_kernels: bool = False

    def __post_init__(self) -> None:
        if self.working_memory is not None:
            check_int("working_memory (in bytes)", self.working_memory)
        if self.threads is not None:
            check_int("threads", self.threads)
        for name in ("check_values", "compiled", "cuda_kernels"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}")
        check_choice("precision", self.precision, ("double", "single"))


_global = Config()
_local: ContextVar[Config | None] = ContextVar("tenskern_config", default=None)


def get_config() -> Config:
    """The settings in force, as a `Config`.

    See Also
    --------
    set_config, config_context

    Examples
    --------
    >>> get_config().check_values
    True
    """
    return _local.get() or _global


def set_config(**settings: Any) -> None:
    """Change settings for every thread or, inside `config_context`, until that block ends.

    Parameters
    ----------
    **settings
        New values for any of `working_memory`, `check_values`, `threads`, `precision`, `compiled`
        and `cuda_kernels`.

    See Also
    --------
    Config : What each setting means.

    Examples
    --------
    >>> with config_context():
    ...     set_config(check_values=False)
    ...     get_config().check_values
    False
    """
    global _global
    if _local.get() is None:
        _global = _changed(settings)
    else:
        _local.set(_changed(settings))


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """Change settings for this thread, within a ``with`` block.

    Parameters
    ----------
    **settings
        New values for any of `working_memory`, `check_values`, `threads`, `precision`, `compiled`
        and `cuda_kernels`.

    See Also
    --------
    Config : What each setting means.

    Examples
    --------
    >>> with config_context(working_memory=2**26):
    ...     get_config().working_memory
    67108864
    """
    token = _local.set(_changed(settings))
    try:
        yield
    finally:
        _local.reset(token)


def _changed(settings: dict[str, Any]) -> Config:
    known = [field.name for field in fields(Config)]
    for name in settings:
        if name not in known:
            raise TypeError(f"unknown setting {name!r}; the settings are {', '.join(known)}")
    return replace(get_config(), **settings)
