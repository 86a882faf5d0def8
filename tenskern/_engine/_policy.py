"""The policy of a call: what the engine may do, decided once at the operator's entry."""

import logging
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import tensorly as tl

from tenskern._arrays import CONTAINERS, Array, Device, get_config, primitives

logger = logging.getLogger("tenskern")

# A call on fewer numbers than this would never repay loading, let alone compiling, a routine.
TINY = 1024
# A derivative keeps each step of a chunk and its gradient, where a cost counts the largest step.
_DERIVATIVE_COPIES = 8
_SCALARS = frozenset((str, int, float, bool))


class Policy(NamedTuple):
    """What is known of one call before its operator starts."""

    backend: str
    device: Device
    gpu: bool
    traced: bool  # under a compiler, an exporter or a transform, where no value can be read
    tracked: bool  # a derivative may be asked of the result
    checks: bool  # values are checked
    fast: bool  # routes may stand in for formulas
    compiled: bool  # and among them Numba's routines
    name: str = ""  # of the operator
    cuda: bool = False  # the CUDA kernels are among the routes
    whole: bool = False  # a trace takes the batch as one chunk, since it can hold no loop
    copies: int = 1  # how many times over a derivative holds the numbers that a formula counts
    samples: int = 1  # of the enclosing calls of `vmap`, which share the working memory

    @property
    def may_wait(self) -> bool:
        """Whether the call may read a value back to save work."""
        return self.checks or not (self.gpu or self.traced)


_active: ContextVar[Policy | None] = ContextVar("tenskern_policy", default=None)
# Whether autograd computes each chunk again in the backward pass, instead of keeping its steps.
RECOMPUTING = ContextVar("tenskern_recomputing", default=False)


def policy(*arguments: object) -> Policy:
    """The policy of the running operator or, outside any, one that suits `arguments`."""
    active = _active.get()
    if active is not None and active.backend == tl.get_backend():
        return active
    return decide(arguments, least=0)


def decide(arguments: Iterable[Any], name: str = "", least: int = TINY) -> Policy:
    """The policy for the arrays among `arguments`; under `least` numbers, nothing is compiled."""
    library, config = primitives(tl.get_backend()), get_config()
    arrays: list[Array] = []
    size = _collect(arguments, library.owns, arrays)
    device = library.device(arrays[0]) if arrays else library.find_device(None)
    gpu, traced = library.is_gpu(device), library.traces(*arrays)
    fast = library.mutable and not traced
    compiled = fast and config.compiled and not gpu and size >= least
    checks = config.check_values and not traced
    tracked, cuda = library.tracks(*arrays), fast and gpu and config.cuda_kernels
    chosen = Policy(library.name, device, gpu, traced, tracked, checks, fast, compiled, name, cuda)
    if traced and not library.may_cut(*arrays):
        return chosen._replace(whole=True)
    if traced or RECOMPUTING.get():
        copies = _DERIVATIVE_COPIES if tracked else 1
        return chosen._replace(copies=copies, samples=max(1, library.samples(*arrays)))
    return chosen


class following:
    """Run a block under `chosen`, as a backward pass runs under the policy of its forward pass."""

    def __init__(self, chosen: Policy, **changes: Any) -> None:
        self._chosen = chosen._replace(**changes) if changes else chosen

    def __enter__(self) -> None:
        self._token = _active.set(self._chosen)

    def __exit__(self, *error: object) -> None:
        _active.reset(self._token)


def may_compile(chosen: Policy) -> bool:
    """Whether compiled routes take the float64 arrays without a graph that this call makes."""
    return chosen.compiled and _numba_works()


@cache
def _numba_works() -> bool:
    if find_spec("numba") is None:
        return False
    try:
        return not import_module("numba").config.DISABLE_JIT
    except (ImportError, OSError) as error:  # such as a NumPy that is too new for it
        warnings.warn(f"Numba fails to import, so tenskern runs without it: {error}", stacklevel=2)
        return False


def _collect(items: Iterable[Any], owns: Callable[[Any], bool], arrays: list[Array]) -> int:
    """Add the backend's arrays within `items` to `arrays`, and count numbers, up to `TINY`."""
    size = 0
    for x in items:
        if x is None or type(x) in _SCALARS or isinstance(x, np.generic):
            size += 1
        elif isinstance(x, np.ndarray) and x.dtype.kind != "O":
            size += x.size
            if owns(x):
                arrays.append(x)
        elif owns(x):
            size += _numbers(x) if size < TINY else 0
            arrays.append(x)
        elif isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.ndim):
            size += _collect(x, owns, arrays)
        elif type(x) in CONTAINERS or hasattr(x, "factors"):
            size += _collect(vars(x).values(), owns, arrays)
        else:
            size += _collect(x.values(), owns, arrays) if isinstance(x, Mapping) else TINY
    return size


def _numbers(x: Array) -> int:
    size = 1
    for length in x.shape:
        size *= length if type(length) is int else 1  # a symbolic length must not be compared
    return size
