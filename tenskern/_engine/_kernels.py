"""The one record of a kernel, which estimators, lazy matrices and users' own kernels all read."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, TypeAlias

from tenskern._arrays import Array, ItemsLike
from tenskern._engine._diagonals import asks_median, derived
from tenskern._engine._entry import entry_point, with_own_code
from tenskern._utils import check_choice

Kernel: TypeAlias = Callable[..., Array]
Options: TypeAlias = dict[str, Any]

DEFINITENESS = ("definite", "conditional", "indefinite", "unknown")
# The options that `registered` gives every kernel, as its docstring describes them.
_SHARED_OPTIONS = {
    "diag": """Give the (..., n) diagonal alone, in linear time. With `Y`, that is the kernel
        between each item of `X` and the item in the same place in `Y`.""",
    "normalize": r"""Divide by :math:`\sqrt{k(x, x) \, k(y, y)}`, for a diagonal of ones. An item
        with :math:`k(x, x) = 0` keeps its zeros.""",
}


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
    block
        How many items of a diagonal to compute in one call: fewer where a pair costs more.
    item_options
        The names of the options, if any, that hold values for each item of X and of Y.
    """

    function: Callable[..., Any]
    items: str
    definiteness: str | Callable[[Options], str]
    median: Callable[[Any, Options], Any] | None = None
    prepare: Callable[[Any, Options], Any] | None = None
    item_axes: int | None = None
    block: int = 16
    item_options: tuple[str, ...] = ()

    def with_defaults(self, options: Options) -> Options:
        """`options`, and the function's defaults for the others."""
        return _with_defaults(self.function, options)

    def side_options(self, options: Options, side: int) -> Options:
        """The options for comparing X (side 0) or Y (side 1) with itself."""
        if not self.item_options:
            return options
        for_x, for_y = self.item_options
        return options | {for_x: options.get(self.item_options[side]), for_y: None}


def registered(items: str, definiteness: Any, **more: Any) -> Callable[[Kernel], Kernel]:
    """Give a kernel its `KernelSpec`, and with it the options `diag` and `normalize`.

    The record travels with the function, in pickles too. A user's formula that has an option of
    one of those names keeps it.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        shared = [name for name in _SHARED_OPTIONS if name not in signature.parameters]

        def from_record(X: Array, Y: Array, options: Options, diag: bool, normalize: bool) -> Array:
            return derived(inner, X, Y, options, diag, normalize)

        if items != "arrays":  # a compiler must read a user's formula, to see what it closes over
            from_record.__module__, from_record.__name__ = function.__module__, function.__name__
            from_record.__qualname__ = f"{function.__qualname__}.from_record"
            from_record = entry_point()(from_record)

        @with_own_code
        @wraps(function)
        def kernel(X: Array, Y: Array = None, **options: Any) -> Array:
            diag, normalize = (x in shared and options.pop(x, False) for x in _SHARED_OPTIONS)
            if diag or normalize:
                return from_record(X, Y, options, diag=bool(diag), normalize=bool(normalize))
            return function(X, Y, **options)

        inner = KernelSpec(function, items, definiteness, **more)
        vars(kernel).update(_described(function, signature, shared))
        vars(kernel)["_spec"] = replace(inner, function=kernel)
        if isinstance(definiteness, str):
            vars(kernel)["definiteness"] = definiteness
        if function.__doc__ and items != "arrays":
            entries = "".join(f"    {x} : bool\n        {_SHARED_OPTIONS[x]}\n" for x in shared)
            kernel.__doc__ = _with_entries(function.__doc__, entries)
        return kernel

    return decorate


def _described(function: Kernel, signature: inspect.Signature, flags: list[str]) -> Options:
    """The attributes that show a wrapper of `function` with these further keyword `flags`."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword, default=False, annotation=bool) for name in flags]
    parameters = sorted([*signature.parameters.values(), *added], key=lambda x: x.kind)
    return {
        "__signature__": signature.replace(parameters=parameters),
        "__wrapped__": getattr(function, "__wrapped__", function),  # job digests read the formula
    }


def _with_entries(docstring: str, entries: str) -> str:
    """`docstring` with `entries` at the end of its parameters. Python 3.13 strips its indent."""
    if "\n\nReturns\n" in docstring:
        return docstring.replace("\n\nReturns\n", f"\n{textwrap.dedent(entries)}\nReturns\n", 1)
    return docstring.replace("\n\n    Returns\n", f"\n{entries}\n    Returns\n", 1)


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
        is_ours = isinstance(spec, KernelSpec) and spec.function is kernel
        return cls(kernel, options, spec if is_ours else None, declared, arguments)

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
        return asks_median(self.options) and self.spec is not None and self.spec.median is not None

    def definiteness(self) -> str:
        answer = self.declared() if callable(self.declared) else self.declared
        if answer is not None:
            return check_choice("the kernel's definiteness attribute", answer, DEFINITENESS)
        if self.spec is None or isinstance(self.spec.definiteness, str):
            return "unknown"
        return self.spec.definiteness(self.all_options())

    def median(self, X: ItemsLike) -> Any:
        """A float, or a tuple if the options give each mode a bandwidth of its own."""
        if self.spec is None or self.spec.median is None:
            raise ValueError(
                "kernel must be one of the library's kernels with a bandwidth, or a partial "
                f"of one; got {self.function!r}"
            )
        return _floats(self.spec.median(X, self.all_options()))

    def prepare(self, X: ItemsLike) -> Any:
        """`X` after the kernel's work on single items, if it has any."""
        if self.spec is None or self.spec.prepare is None:
            return X
        return self.spec.prepare(X, self.all_options())

    def all_options(self) -> Options:
        return _with_defaults(self.function, self.options)


def _with_defaults(function: Kernel, options: Options) -> Options:
    try:
        bound = inspect.signature(function).bind(None, **options)
    except TypeError as error:
        raise TypeError(f"{function.__name__}() {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _floats(widths: Array | tuple[Array, ...]) -> float | tuple[float, ...]:
    return tuple(map(float, widths)) if isinstance(widths, tuple) else float(widths)


def own_gram(kernel: Callable[..., Any], items: ItemsLike) -> Array:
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
