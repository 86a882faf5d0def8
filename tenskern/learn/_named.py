"""The kernels that estimators know by name, and what they settle for a kernel by default."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tenskern._engine import BoundKernel
from tenskern._utils import check_choice
from tenskern.kernels import (
    dusk_kernel,
    grassmann_kernel,
    pooling_kernel,
    product_kernel,
    sum_kernel,
    sum_product_kernel,
)
from tenskern.kernels._internal import EMBEDDINGS, SAMPLE

KernelFunction: TypeAlias = Callable[..., Any]

KERNELS: dict[str, KernelFunction] = {
    **{name: partial(grassmann_kernel, embedding=name) for name in EMBEDDINGS},
    "sum-product": sum_product_kernel,
    "sum": sum_kernel,
    "product": product_kernel,
    "dusk": dusk_kernel,
    "pooling": pooling_kernel,
}


def kernel_function(kernel: str | KernelFunction, options: dict[str, Any] | None) -> KernelFunction:
    """An estimator's `kernel` with its `kernel_params` bound."""
    if not isinstance(options, dict | None):
        raise TypeError(f"kernel_params must be a dict or None, got {options!r}")
    if not callable(kernel):
        kernel = KERNELS[
            check_choice("kernel (if not a callable)", kernel, [*KERNELS, "precomputed"])
        ]
    return partial(kernel, **options) if options else kernel


def lacks_bandwidth(kernel: KernelFunction) -> bool:
    """Whether the kernel's values depend on a bandwidth that nobody has given it."""
    bound = BoundKernel.of(kernel)
    if bound.spec is None or bound.spec.median is None or "bandwidth" in bound.options:
        return False
    return bound.all_options().get("kind") not in ("linear", "polynomial")


def lacks_rank(kernel: KernelFunction) -> bool:
    """Whether it compares the modes of tensors, and has been given neither a rank nor `gamma`."""
    bound = BoundKernel.of(kernel)
    return bound.items == "tensors" and all(bound.options.get(x) is None for x in ("rank", "gamma"))


def with_own_bandwidth(kernel: KernelFunction) -> KernelFunction:
    """The kernel with its default bandwidth bound, so that an estimator measures none for it."""
    if not lacks_bandwidth(kernel):
        return kernel
    return partial(kernel, bandwidth=BoundKernel.of(kernel).all_options()["bandwidth"])


def median_sample(kernel: KernelFunction, count: int) -> Any:
    """The indices of those among `count` items that decide the kernel's median bandwidth."""
    if BoundKernel.of(kernel).items == "decompositions":  # it samples the terms of all the items
        return np.arange(count)
    return np.sort(np.random.default_rng(0).permutation(count)[:SAMPLE])
