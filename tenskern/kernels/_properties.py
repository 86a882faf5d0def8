"""What can be asked of a kernel function: its definiteness, and a bandwidth for some data."""

from collections.abc import Callable
from typing import Any

from tenskern._arrays import ItemsLike
from tenskern._engine import BoundKernel, entry_point, require_values
from tenskern.kernels._grassmann import grassmann_kernel


def definiteness(kernel: Callable[..., Any] | None = None, **options: Any) -> str:
    r"""What a kernel, called with these options, guarantees of every Gram matrix K.

    Parameters
    ----------
    kernel : callable, optional
        A kernel function or a `functools.partial` of one; by default `grassmann_kernel`. Any
        callable may declare itself in a ``definiteness`` attribute: one of the words below, or
        a function that takes the options and returns one.
    **options
        The kernel's, such as `embedding` and `kind`.

    Returns
    -------
    "definite"
        K is positive semi-definite.
    "conditional"
        :math:`c^\top K c \ge 0` whenever c sums to 0: enough for SVMs, k-means and kernel PCA.
    "indefinite"
        Neither: some data give K negative eigenvalues, even after centring.
    "unknown"
        The kernel is not this library's, and does not declare itself.

    See Also
    --------
    check_gram : Tests one matrix.

    Examples
    --------
    >>> definiteness(kind="log"), definiteness(embedding="plucker", kind="rbf")
    ('conditional', 'indefinite')
    """
    return BoundKernel.of(grassmann_kernel if kernel is None else kernel, **options).definiteness()


@entry_point()
def median_bandwidth(
    X: ItemsLike, kernel: Callable[..., Any] | None = None, **options: Any
) -> float:
    r"""The median heuristic: the bandwidth that puts the median pair of items at distance 1.

    That is the median of :math:`\sqrt{m - s}` over the pairs that differ, or 1 if none do. For a
    tensor kernel :math:`m - s` is averaged over the modes that vary. Above 512 items, a fixed
    sample of that many stands for them all.

    Parameters
    ----------
    X
        Training data, as `kernel` takes it.
    kernel
        `grassmann_kernel` (the default), `sum_kernel`, `product_kernel`, `sum_product_kernel`,
        `dusk_kernel`, or a `functools.partial` of one.
    **options
        The kernel's, such as `embedding` and `rank`.

    See Also
    --------
    grassmann_kernel : Defines the similarity s and its maximum m.

    Examples
    --------
    >>> round(median_bandwidth([[[1], [0]], [[0.6], [0.8]]]), 6)
    0.8
    """
    require_values("the float that median_bandwidth returns", 'pass bandwidth="median" instead')
    return BoundKernel.of(grassmann_kernel if kernel is None else kernel, **options).median(X)
