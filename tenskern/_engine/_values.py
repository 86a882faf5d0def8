"""Checks of the values in arrays, which the check_values setting turns off."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from tenskern._arrays import Array, Parameter, ops
from tenskern._engine._call import EPS, Call
from tenskern._engine._deferred import defer, defer_finite, deferring
from tenskern._engine._policy import policy
from tenskern._utils import check_number, check_positive

_fixed_shapes = ContextVar("tenskern_fixed_shapes", default=False)


def checking(*arrays: Array) -> bool:
    """Whether this call checks values or, outside any operator, those of `arrays` can be."""
    return not ops.compiling() and policy(*arrays).checks


def tolerance(call: Call) -> float:
    """How far, relatively, input may stray from being symmetric, definite or orthonormal.

    It lets finite-difference steps and float32 round trips pass.
    """
    return max(1e-4, 8 * call.eps)


def noise_floor(call: Call, size: int = 0) -> float:
    """The fraction of the largest value of a spectrum below which the others are rounding.

    That is the input's rounding, or the solver's on a matrix of side `size`. Half precision has
    float32's floor, since 8 times its own eps is up to 6%, and most of a real spectrum lies lower.
    """
    return max(8 * min(call.eps, EPS["float32"]), size * EPS[call.work])


def rank_floor(call: Call, size: int = 0) -> float:
    """`noise_floor` for counting directions: rounding alone adds none above half an eps."""
    return max(call.eps / 2, noise_floor(call, size))


def inverse_floor(call: Call, size: int = 0) -> float:
    """`noise_floor` for dividing by values, which must stand well clear of the input's rounding."""
    return max(8 * call.eps, noise_floor(call, size))


def is_finite(x: Array) -> bool:
    """Whether every value is finite. The sum, which takes one pass, nearly always tells."""
    with np.errstate(over="ignore", invalid="ignore"):
        quick = ops.dtype(x) in ("float32", "float64") and math.isfinite(ops.detach(x).sum())
    return quick or all(map(math.isfinite, extent(x)))


def check_result(name: str, result: Array) -> None:
    """Refuse a result, from finite input, that is not finite."""
    if deferring():
        defer_finite(result)
    elif not is_finite(result):
        raise ValueError(
            f"the result of {name} overflows {ops.dtype(result)}; rescale the input, lower any "
            "exponent, or use a wider dtype"
        )


def check_finite(name: str, x: Array) -> float:
    """Refuse NaN and infinity. Returns the largest magnitude, or 0 if that is not read."""
    if not policy(x).checks:
        defer_finite(x)
        return 0.0
    largest = max(map(abs, extent(x)))
    if not math.isfinite(largest):
        host = ops.to_numpy(x)
        index = np.unravel_index(np.argmin(np.isfinite(host)), host.shape)
        where = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise ValueError(f"{where} is {host[index]}; {name} must be finite: drop or fill it")
    return largest


def extent(x: Array) -> tuple[float, float]:
    """The least and the greatest value, NaN if there is one, found without copying `x`."""
    if 0 in x.shape:
        return 0.0, 0.0
    x = ops.detach(x)
    with ops.scope(ops.device(x)):
        if ops.name == "pytorch" and ops.dtype(x) in ("uint16", "uint32", "uint64"):
            x = ops.astype(x, "float64")  # PyTorch has no reductions for these
        return float(x.min()), float(x.max())


def check_parameter(
    name: str, value: Parameter, *, positive: bool = False, **bounds: float
) -> Parameter:
    """A number that may be learnt: a float or, if it is an array of the backend, one of no axes."""
    check = check_positive if positive else check_number
    if type(value) is float or isinstance(value, np.ndarray) or not ops.owns(value):
        return check(name, value, **bounds)
    if math.prod(value.shape) != 1 or not ops.dtype(value).startswith(("float", "bfloat", "int")):
        shown = f"a {ops.dtype(value)} array of shape {tuple(value.shape)}"
        raise TypeError(f"{name} must be a number, got {shown}")
    value = value.reshape(())
    if policy(value).checks:
        check(name, float(ops.detach(value)), **bounds)
    elif deferring():
        defer_finite(value)
        outside = (value < bounds.get("least", -math.inf)) | (value > bounds.get("most", math.inf))
        defer(value <= 0 if positive else outside)
    return value if ops.dtype(value) == "float64" else ops.astype(value, "float32")


def is_fixed(*parameters: Parameter) -> bool:
    """Whether these are plain numbers, so that code may branch on them."""
    return all(isinstance(x, float | int) for x in parameters)


def float_if_readable(x: Array) -> Parameter:
    """An array of no axes as a float, if it can be read; any other as it is."""
    readable = not is_fixed(x) and x.ndim == 0 and policy(x).may_wait
    return float(ops.detach(x)) if readable else x


@contextmanager
def fixing_shapes() -> Iterator[None]:
    """Run eager calls on behalf of a transform, whose results have the form that a trace gives."""
    token = _fixed_shapes.set(True)
    try:
        yield
    finally:
        _fixed_shapes.reset(token)


def values_may_shape(x: Array) -> bool:
    """Whether the values of `x` may decide the shape of a result."""
    return policy(x).may_wait and not _fixed_shapes.get()


def require_values(what: str, cure: str) -> None:
    """Refuse work whose form depends on values, under a trace or a transform."""
    if policy().traced or _fixed_shapes.get():
        raise ValueError(f"{what} depends on values, which a trace or a transform hides; {cure}")


def none_left(pending: Array) -> bool:
    """Whether no item of an iteration is still `pending`. It is False if that cannot be read."""
    return policy(pending).may_wait and not bool(pending.any())


def check_items(bad: Array, batch: tuple[int, ...], name: str, complaint: str) -> None:
    """Raise ``name[i] complaint`` for the first item whose entry in `bad` is set."""
    defer(bad)
    if policy(bad).checks and bool(bad.any()):
        flags = ops.to_numpy(bad).reshape(-1) != 0
        index = ", ".join(map(str, np.unravel_index(flags.argmax(), batch)))
        raise ValueError(f"{name}[{index}] {complaint}" if batch else f"{name} {complaint}")
