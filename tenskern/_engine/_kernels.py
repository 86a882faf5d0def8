"""The one record of a kernel, which estimators, lazy matrices and users' own kernels all read."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from tenskern._arrays import Array
from tenskern._utils import check_choice

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Options: TypeAlias = dict[str, Any]

DEFINITENESS = ("definite", "conditional", "indefinite", "unknown")


@dataclass(frozen=True)
class KernelSpec:
    """What is known of a kernel whose values depend on nothing but the pair.

    Attributes
    ----------
    function
        ``k(X, Y=None, **options)``, which gives any tile of the Gram matrix.
    items
        What it compares: "bases", "tensors" (or their `ModeSubspaces`), "decompositions" (or the
        tensors to decompose), "sets", "sequences", or "arrays" of `item_axes` axes.
    definiteness
        One of `DEFINITENESS`, or a function of the options that gives one.
    median
        ``median(X, options)`` is the bandwidth that ``bandwidth="median"`` stands for.
    prepare
        ``prepare(X, options)`` does the work on single items, and gives them in a form that
        `function` takes without repeating it.
    """

    function: Callable[..., Any]
    items: str
    definiteness: str | Callable[[Options], str]
    median: Callable[[Any, Options], Any] | None = None
    prepare: Callable[[Any, Options], Any] | None = None
    item_axes: int | None = None


def registered(items: str, definiteness: Any, **more: Any) -> Callable[[Kernel], Kernel]:
    """Give a kernel its `KernelSpec`, which then travels with the function, in pickles too."""

    def decorate(function: Any) -> Any:
        function._spec = KernelSpec(function, items, definiteness, **more)
        if isinstance(definiteness, str):
            function.definiteness = definiteness
        return function

    return decorate


@dataclass(frozen=True)
class BoundKernel:
    """Any callable, taken apart: the function within its partials, and the options they bind."""

    function: Callable[..., Any]
    options: Options
    spec: KernelSpec | None  # None for a function that the library knows nothing of
    declared: Any  # the outermost ``definiteness`` attribute, with the options bound outside it
    arguments: tuple[Any, ...] = ()  # any that the partials bind by position

    @classmethod
    def of(cls, kernel: Any, **options: Any) -> "BoundKernel":
        if not callable(kernel):
            raise TypeError(f"kernel must be a function k(X, Y), got {kernel!r}")
        declared, arguments = None, ()
        while True:
            if declared is None and (own := getattr(kernel, "definiteness", None)) is not None:
                declared = partial(own, **options) if callable(own) else own
            if not isinstance(kernel, partial):
                break
            arguments = kernel.args + arguments
            kernel, options = kernel.func, {**kernel.keywords, **options}
        spec = getattr(kernel, "_spec", None)  # functools.wraps copies it to other functions
        known = isinstance(spec, KernelSpec) and spec.function is kernel
        return cls(kernel, options, spec if known else None, declared, arguments)

    @property
    def items(self) -> str | None:
        """What it compares, as in `KernelSpec`; None if that is not known."""
        return None if self.spec is None else self.spec.items

    @property
    def foreign(self) -> bool:
        """Whether the formula is a user's, with or without a `KernelSpec`."""
        return self.items in (None, "arrays")

    @property
    def wants_median(self) -> bool:
        """Whether a bandwidth is "median", and so depends on the data until it is fixed."""
        widths = self.options.get("bandwidth")
        asked = any(
            isinstance(x, str) for x in (widths if isinstance(widths, list | tuple) else [widths])
        )
        return asked and self.spec is not None and self.spec.median is not None

    def definiteness(self) -> str:
        answer = self.declared() if callable(self.declared) else self.declared
        if answer is not None:
            return check_choice("the kernel's definiteness attribute", answer, DEFINITENESS)
        if self.spec is None or isinstance(self.spec.definiteness, str):
            return "unknown"
        return self.spec.definiteness(self._all_options())

    def median(self, X: Any) -> Any:
        """A float, or a tuple if the options give each mode a bandwidth of its own."""
        if self.spec is None or self.spec.median is None:
            raise ValueError(
                "kernel must be one of grassmann_kernel, sum_kernel, product_kernel, "
                f"sum_product_kernel and dusk_kernel, or a partial of one; got {self.function!r}"
            )
        return self.spec.median(X, self._all_options())

    def prepare(self, X: Any) -> Any:
        """`X` after the kernel's work on single items, if it has any."""
        if self.spec is None or self.spec.prepare is None:
            return X
        return self.spec.prepare(X, self._all_options())

    def _all_options(self) -> Options:
        try:
            bound = inspect.signature(self.function).bind(None, **self.options)
        except TypeError as error:
            raise TypeError(f"{self.function.__name__}() {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)


def own_gram(kernel: Callable[..., Any], items: Any) -> Array:
    """``k(X, X)``, leaving the second argument out where the kernel can then use symmetry."""
    try:
        second = list(inspect.signature(getattr(kernel, "forward", kernel)).parameters.values())[1]
    except (IndexError, TypeError, ValueError):
        return kernel(items, items)
    optional = second.default is None and second.kind is not second.KEYWORD_ONLY
    return kernel(items) if optional else kernel(items, items)


def describe(kernel: Any) -> str:
    """A kernel's name, with the options bound to it, for messages."""
    if isinstance(kernel, partial):
        options = ", ".join(f"{name}={value!r}" for name, value in kernel.keywords.items())
        return f"{describe(kernel.func)}({options})" if options else describe(kernel.func)
    return getattr(kernel, "__name__", None) or repr(kernel)
