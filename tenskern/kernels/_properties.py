"""What can be asked of a kernel function: its definiteness, and a bandwidth for some data."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from tenskern._utils import check_choice, check_number
from tenskern.grassmann._internal import validate_sides
from tenskern.kernels._family import Member
from tenskern.kernels._grassmann import grassmann_kernel
from tenskern.kernels._median import median_distance
from tenskern.kernels._mode_bases import mode_bases
from tenskern.kernels._tensor import product_kernel, sum_kernel, sum_product_kernel

_ANSWERS = ("definite", "conditional", "indefinite", "unknown")
_FAMILY = (grassmann_kernel, sum_kernel, product_kernel, sum_product_kernel)


def definiteness(kernel: Callable[..., Any] | None = None, **options: Any) -> str:
    """What `kernel`, called with these options, guarantees of every Gram matrix K.

    Returns
    -------
    "definite"
        K is positive semi-definite.
    "conditional"
        ``c'Kc >= 0`` whenever c sums to 0: enough for SVMs, k-means and kernel PCA.
    "indefinite"
        Neither: some data give K negative eigenvalues, even after centring.
    "unknown"
        The kernel is not this library's, and does not declare itself.

    Parameters
    ----------
    kernel
        A kernel function or a `functools.partial` of one; by default `grassmann_kernel`. Any
        callable may declare itself in a ``definiteness`` attribute: one of the words above, or
        a function that takes the options and returns one.

    Examples
    --------
    >>> definiteness(kind="log"), definiteness(embedding="plucker", kind="rbf")
    ('conditional', 'indefinite')
    """
    kernel, options = _unwrapped(kernel, options)
    declared = getattr(kernel, "definiteness", None)
    if declared is not None:
        answer = declared(**options) if callable(declared) else declared
        return check_choice("the kernel's definiteness attribute", answer, _ANSWERS)
    if not _in_family(kernel):
        return "unknown"
    options, member = _bound(kernel, options)
    mu = check_number(
        "mu", options.get("mu", 0 if kernel is product_kernel else 1), least=0, most=1
    )
    # Sums keep conditional definiteness, and products do not.
    return "indefinite" if member.definiteness == "conditional" and mu < 1 else member.definiteness


def median_bandwidth(X: Any, kernel: Callable[..., Any] | None = None, **options: Any) -> float:
    """The bandwidth that puts the median pair of `X` at the scaled distance r = 1.

    That is the median of ``sqrt(m - s)`` over the pairs that differ, or 1 if none do. For a
    tensor kernel ``m - s`` is averaged over the modes that vary. Above 512 items, a fixed
    sample of that many stands for them all.

    Parameters
    ----------
    X
        Training data, as `kernel` takes it.
    kernel
        `grassmann_kernel` (the default), `sum_kernel`, `product_kernel`, `sum_product_kernel`,
        or a `functools.partial` of one.
    **options
        The kernel's, such as `embedding` and `rank`.

    Examples
    --------
    >>> round(median_bandwidth([[[1], [0]], [[0.6], [0.8]]]), 6)
    0.8
    """
    kernel, options = _unwrapped(kernel, options, through_declarations=True)
    if not _in_family(kernel):
        names = ", ".join(member.__name__ for member in _FAMILY)
        raise ValueError(f"kernel must be one of {names}, or a partial of one; got {kernel!r}")
    options, member = _bound(kernel, options)
    if kernel is grassmann_kernel:
        sides = validate_sides(X, None).checked()
        return float(median_distance(sides.call, member, sides.given))
    rank, uncertainty, deficient = options["rank"], options["uncertainty"], options["deficient"]
    call, (modes,) = mode_bases(X, None, rank, uncertainty, None, deficient, options["progress"])
    return float(median_distance(call, member, modes, weighted=True))


def _unwrapped(
    kernel: Any, options: dict[str, Any], *, through_declarations: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The function within any partials, and all its options."""
    if kernel is not None and not callable(kernel):
        raise TypeError(f"kernel must be a function k(X, Y), got {kernel!r}")
    while isinstance(kernel, partial):
        if hasattr(kernel, "definiteness") and not through_declarations:
            break
        kernel, options = kernel.func, {**kernel.keywords, **options}
    return grassmann_kernel if kernel is None else kernel, options


def _in_family(kernel: Any) -> bool:
    return any(kernel is member for member in _FAMILY)


def _bound(kernel: Any, options: dict[str, Any]) -> tuple[dict[str, Any], Member]:
    """The options with the kernel's defaults filled in, and the Grassmann kernel they name."""
    try:
        bound = inspect.signature(kernel).bind(None, **options)
    except TypeError as error:
        raise TypeError(f"{kernel.__name__}() {error}") from None
    bound.apply_defaults()
    names = ("embedding", "kind", "bandwidth", "degree", "offset")
    return bound.arguments, Member.checked(*(bound.arguments[name] for name in names))
