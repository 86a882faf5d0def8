"""What TensorLy lacks, or gets wrong for batches, on NumPy. The other backends override it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, Protocol, TypeAlias

import numpy as np

from tenskern._arrays._ops import Array, Device, Shape, dispatch
from tenskern._arrays._types import ArrayLike, HostArray
from tenskern._utils import host_memory

Backward: TypeAlias = Callable[..., Sequence[Array]]
Rule: TypeAlias = Callable[[Array, Array, Array], Array]
Layouts: TypeAlias = Sequence[tuple[Shape, np.dtype]]

# The bytes that cuSOLVER's batched eigensolver takes for a matrix, as users have measured them.
CUDA_SOLVER_WORKSPACE = 2**20
ALIGNMENT = 64  # bytes; JAX and PyTorch's compiler take over memory so aligned without a copy
_WORTH_ALIGNING = 2**16
_SHORT_SUM = 128
_NO_CONTEXT = nullcontext()


class HostJob(Protocol):
    """A whole call as a function of arrays, which NumPy can run in place of a transform.

    Its arrays lead with `depth` axes, one for each `vmap`, of length 1 if it does not map them.
    """

    def formula(self, *arrays: Array, whole: bool = False) -> list[Array]:
        """The results for one sample, in the backend's own operations; if `whole`, in one chunk."""

    def repays(self, shapes: Sequence[Shape], depth: int) -> bool:
        """Whether arrays of these shapes are work enough for each call that NumPy would make."""

    def run(
        self,
        views: Sequence[HostArray],
        depth: int,
        layouts: Callable[[], Layouts],
        wanted: Sequence[bool] = (),
    ) -> list[HostArray]:
        """The results, NaN for refused samples. If all are refused, `layouts` has their shapes.

        With a flag for each input in `wanted`, the gradients of the results follow the inputs in
        `views`, and it returns those of the flagged inputs.
        """

    def text(self) -> str | None:
        """A text from which ``IN_GRAPH[ON_HOST]`` makes the job in any process, if it has one."""


class Primitives:
    """One backend's primitives. Dtypes are named by strings such as "float32"."""

    name = "numpy"
    xp: Any = np  # the library itself, for the functions that all spell alike
    mutable = True  # whether arrays can be written in place

    # Arrays and devices

    def owns(self, x: object) -> bool:
        return isinstance(x, np.ndarray)

    def dtype(self, x: Array) -> str:
        return _dtype_name(x.dtype)

    def device(self, x: Array) -> Device:
        return "cpu"

    def find_device(self, name: str | None) -> Device:
        """The device that a user calls `name`; the default one for None."""
        if name not in (None, "cpu"):
            raise ValueError(
                f"the numpy backend has no device {name!r}; use the pytorch or cupy backend"
            )
        return "cpu"

    def is_gpu(self, device: Device) -> bool:
        return False

    def has_float64(self) -> bool:
        return True

    def solver_workspace(self, device: Device, side: int) -> int:
        """The bytes that the batched eigensolver takes for each matrix, however small."""
        return 0

    def memory(self, device: Device) -> float:
        """All the memory that this process may use on the device, in bytes."""
        return host_memory()

    def scope(self, device: Device) -> AbstractContextManager[Any]:
        """A context in which work runs on `device`, in the full precision of its dtypes."""
        return _NO_CONTEXT

    def synchronize(self, device: Device) -> None:
        """Wait until the device has finished its queue."""

    def from_numpy(self, x: Array, device: Device) -> Array:
        return x

    def adopted(self, x: HostArray, device: Device) -> Array:
        """`from_numpy`, for an array that nobody else will read or change."""
        return self.from_numpy(x, device)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def host_view(self, x: Array) -> Array | None:
        """`x` as a NumPy array in the same memory; None if it is elsewhere or needs a gradient."""
        return x

    def host_views(self, arrays: Sequence[Array]) -> list[HostArray] | None:
        """The `host_view` of each array, if all have one."""
        views: list[Any] = [self.host_view(x) for x in arrays]
        return None if any(x is None for x in views) else views

    def own_threads(self) -> int | None:
        """The CPU threads of a library that runs its own; None where the scheduler's apply."""
        return None

    def side_by_side(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        """``function(task)`` for two or more tasks at once. It must release Python's lock."""
        with ThreadPoolExecutor(len(tasks) - 1, thread_name_prefix="tenskern") as pool:
            others = pool.map(function, tasks[1:])
            return [function(tasks[0]), *others]

    def astype(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def empty(self, shape: Sequence[int], dtype: str, device: Device) -> Array:
        if self.xp is np and math.prod(shape) >= _WORTH_ALIGNING:
            return aligned_empty(shape, np.dtype(dtype))
        return self.xp.empty(tuple(shape), dtype=dtype)

    def constant(self, values: ArrayLike, like: Array) -> Array:
        """Host values on the device of `like`: floats take its dtype, indices stay indices."""
        values = np.asarray(values)
        moved = self.from_numpy(values, self.device(like))
        return self.astype(moved, self.dtype(like)) if values.dtype.kind == "f" else moved

    # Shapes and indices

    def contiguous(self, x: Array) -> Array:
        return self.xp.asarray(x, order="C")

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array:
        return self.xp.broadcast_to(x, tuple(shape))

    def strides(self, x: Array) -> Sequence[int]:
        """In the library's own unit, bytes or entries."""
        return x.strides

    def split(self, x: Array, size: int) -> Sequence[Array]:
        """Consecutive views of `size` items each, the last one shorter."""
        return [x[start : start + size] for start in range(0, len(x), size)]

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        """The slices at 1-D `indices`, which must be in range."""
        return x.take(indices, axis=axis, mode="clip")  # skips NumPy's slower checked loop

    def diagonal(self, x: Array) -> Array:
        return x.diagonal(0, -2, -1)

    def off_diagonal(self, x: Array) -> Array:
        """A mask for square matrices, made on their device: False on the diagonal."""
        index = self.xp.arange(x.shape[-1])
        return index[:, None] != index

    # Entrywise functions and reductions

    def max(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        """The maximum, keeping the reduced axes."""
        return x.max(axis=axis, keepdims=True)

    def min(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        """The minimum, keeping the reduced axes."""
        return x.min(axis=axis, keepdims=True)

    def sum(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        """The sum, keeping the reduced axes. Its error does not grow with their length."""
        if x.dtype.kind == "f" and x.dtype.itemsize < 8:
            # NumPy adds term after term, except along an axis that is contiguous in memory.
            axes = (axis,) if isinstance(axis, int) else axis
            stepwise = [x.shape[i] for i in axes if x.strides[i] != x.dtype.itemsize]
            if math.prod(stepwise) > _SHORT_SUM:
                return self.xp.sum(x, axis=axis, keepdims=True, dtype=np.float64).astype(x.dtype)
        return x.sum(axis=axis, keepdims=True)

    def outer(self, columns: Array, rows: Array) -> Array:
        """The products of (n, a, 1) columns and (n, 1, b) rows."""
        if self.xp is np and rows.shape[2] < 64:  # its broadcasting is slow along a short axis
            return np.einsum("na,nb->nab", columns[:, :, 0], rows[:, 0])
        return columns * rows

    def maximum(self, x: Array, y: Array) -> Array:
        return self.xp.maximum(x, y)

    def clipped_sqrt(self, x: Array) -> Array:
        """``sqrt(max(x, 0))``, without a derivative."""
        return self.xp.sqrt(self.xp.maximum(self.detach(x), 0.0))

    def copysign(self, magnitude: Array, sign: Array) -> Array:
        return self.xp.copysign(magnitude, sign)

    def log1p(self, x: Array) -> Array:
        return self.xp.log1p(x)

    def expm1(self, x: Array) -> Array:
        return self.xp.expm1(x)

    # Batched linear algebra

    def solve_eigh(self, x: Array) -> tuple[Array, Array]:
        """One call of the library's solver: eigenvalues ascend."""
        return self.xp.linalg.eigh(x)

    def inv(self, x: Array) -> Array:
        """Inverses of matrices known to be regular."""
        return self.xp.linalg.inv(x)

    def cholesky(self, x: Array) -> Array:
        """Lower Cholesky factors of matrices known to be positive definite."""
        return self.xp.linalg.cholesky(x)

    def det(self, x: Array) -> Array:
        """Determinants, of matrices without a derivative."""
        return self.xp.linalg.det(x)

    def log_abs_det(self, x: Array) -> Array:
        """``log |det|``, of matrices without a derivative."""
        return self.xp.linalg.slogdet(x)[1]

    # Traces and transforms

    def traces(self, *arrays: Array) -> bool:
        """Whether a compiler, an exporter or a transform is at work, and values cannot be read."""
        return False

    def exports(self) -> bool:
        """Whether the operations that run now are being stored, to run elsewhere later."""
        return False

    def compiling(self) -> bool:
        """Whether a compiler is reading the Python code itself, rather than running it."""
        return False

    def in_graph(self, key: str, arguments: Any) -> Any:
        """While `compiling`: ``IN_GRAPH[key](arguments)`` as one node, traced later by a run."""
        raise NotImplementedError

    def outside_graph(self, function: Any, *arguments: Any) -> Any:
        """While `compiling`: ``function(*arguments)`` run eagerly, between two graphs."""
        return function(*arguments)

    def under_transform(self, job: HostJob, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """While it `traces`: the job's results as one step, or None to trace its formula."""
        return None

    def may_cut(self, *arrays: Array) -> bool:
        """While it `traces`: whether the trace can hold a loop over chunks of these arrays."""
        return all(type(length) is int for x in arrays for length in x.shape)

    def samples(self, *arrays: Array) -> int:
        """While it `traces`: how many samples the enclosing calls of `vmap` work on at once."""
        return 1

    def as_option(self, x: Any) -> Any:
        """`x`, or Python's integer for one of NumPy's."""
        return int(x) if isinstance(x, np.integer) else x

    def fixed(self, x: Any) -> Any:
        """While `compiling`: a number at its present value, though the compiler saw it vary."""
        return x

    def only_if(self, needed: Array, function: Callable[[Array], Array], x: Array) -> Array:
        """``function(x)``, which is `x` unless `needed` is set, so a graph may skip it."""
        return function(x)

    def unmapped(self, function: Any, x: Array) -> tuple[Array, ...]:
        """``function(x)``, with the axes that `vmap` hides merged into x's first. No derivative."""
        return function(x)

    def concrete(self, size: Any) -> Any:
        """A length that a trace left symbolic, fixed at its present value."""
        return size

    # Loops and compilation, for arrays that are not `mutable`

    def in_turn(
        self, step: Any, store: Any, state: Any, starts: HostArray, sizes: Any, *, traced: bool
    ) -> Any:
        """``state = store(state, step(*runs), *row)`` for each row of `starts`, in order.

        The runs are slices of the given `sizes`, whose starts are unknown if the loop is `traced`.
        """
        raise NotImplementedError

    def in_groups(self, function: Callable[[], Any], samples: int, room: int) -> Any:
        """``function()``, for as many of a `vmap`'s `samples` at a time as fit `room` bytes."""
        raise NotImplementedError

    def written(self, x: Array, block: Array, corner: Sequence[Any]) -> Array:
        """`x`, which must not be used again, with `block` in it from the indices `corner` on."""
        raise NotImplementedError

    def jitted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A compiled `function` of arrays. It returns NotImplemented if that asks for a value."""
        raise NotImplementedError

    # Derivatives

    def gradients(self, function: Any, inputs: Any, wanted: Any, gradients: Any) -> list[Array]:
        """The gradients of the `wanted` inputs, given those of ``function(*inputs)``, eagerly."""
        raise NotImplementedError

    def outside_transforms(self, function: Callable[[], Any]) -> Any:
        """``function()``, where no enclosing transform or mode of autograd applies."""
        return function()

    def recomputed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """``function(*arguments)``, whose backward pass runs it again instead of keeping it."""
        return function(*arguments)

    def tracks(self, *arrays: Array) -> bool:
        """Whether a derivative may be asked with respect to any of `arrays`."""
        return False

    def detach(self, x: Array) -> Array:
        return x

    def with_derivative(self, value: Array, x: Array, forward: Rule, backward: Rule) -> Array:
        """`value`, computed without a graph, as a function of `x` with derivatives of any order.

        ``forward(tangent, value, x)`` is the linear map of tangents and `backward` its transpose.
        Both must themselves be differentiable.
        """
        return value

    def with_backward(
        self, value: Array, inputs: Sequence[Array], backward: Backward, *saved: Array, formula: Any
    ) -> Array:
        """`value`, computed without a graph, with a first derivative in reverse mode.

        ``backward(gradient, *saved)`` returns one gradient for each input. Any other derivative
        is that of ``formula(*inputs)``, or an error if `formula` is None.
        """
        return value


PRIMITIVES = Primitives()
for _name in vars(Primitives):
    if not _name.startswith("_"):
        dispatch(_name)
IN_GRAPH: dict[str, Callable[[Any], Any]] = {}
ON_HOST = "on host"  # the entry that makes a `HostJob` from its text
# Dataclasses of arrays, which each library's transforms learn to take and return.
CONTAINERS: list[Any] = []
NO_HIGHER_DERIVATIVE = "this operator has first derivatives in reverse mode only"


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> HostArray:
    room = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(tuple(shape), dtype, room, -room.ctypes.data % ALIGNMENT)


@cache
def _dtype_name(dtype: Any) -> str:
    return dtype.name  # NumPy works this out anew each time, in Python
