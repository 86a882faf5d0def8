"""Contraction plans: opt_einsum picks the order, and each pair becomes one matrix product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import opt_einsum
from opt_einsum.parser import convert_to_valid_einsum_chars

Shape: TypeAlias = tuple[int, ...]
Path: TypeAlias = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Reduction:
    """What one operand needs before any product, in this order."""

    squeezed: Shape  # its shape without the axes of length 1 that broadcast
    diagonals: tuple[tuple[int, int], ...]  # pairs of axes that become one last axis
    summed: tuple[int, ...]  # axes that no other operand, nor the result, has


@dataclass(frozen=True)
class MatrixStack:
    """How an operand becomes a stack of matrices: transpose, then reshape."""

    axes: tuple[int, ...]
    shape: Shape


@dataclass(frozen=True)
class Product:
    """One step. It takes two operands off the list and appends their product."""

    positions: tuple[int, int]
    left: MatrixStack  # to (batch, rows, inner)
    right: MatrixStack  # to (batch, inner, columns)
    shape: Shape
    operands: str
    result: str


@dataclass(frozen=True)
class ContractionPlan:
    """The steps of one contraction at given shapes; print it to read them.

    Attributes
    ----------
    subscripts
        The equation, with its result and any ellipsis written out.
    shape
        The shape of the result.
    flops
        Multiplications and additions in all the products.
    largest
        Entries in the largest array that a step makes.

    See Also
    --------
    plan_contraction : Makes one.

    Examples
    --------
    >>> plan = plan_contraction("ij,jk", (2, 3), (3, 4))
    >>> plan.shape, plan.flops
    ((2, 4), 48)
    """

    subscripts: str
    shape: Shape
    flops: int
    largest: int
    _preparations: tuple[Reduction, ...]
    _products: tuple[Product, ...]
    _final_axes: tuple[int, ...]

    def __repr__(self) -> str:
        lines = [f"{self.subscripts}: {self.flops:,} flops, largest array {self.largest:,}"]
        for number, step in enumerate(self._products, 1):
            (batch, rows, inner), columns = step.left.shape, step.right.shape[2]
            lines.append(
                f"  {number}. {step.operands}->{step.result}  as {batch} x ({rows} x {inner}) @ "
                f"({inner} x {columns})"
            )
        return "\n".join(lines)


def plan_contraction(subscripts: str, *operands: Any, optimize: Any = "auto") -> ContractionPlan:
    """The cached `ContractionPlan` that `contract` follows for these operands.

    Parameters
    ----------
    subscripts : str
        The equation, in the notation of ``numpy.einsum``.
    *operands
        One array, or just its shape, for each term.
    optimize : str or list of tuples
        An opt_einsum strategy such as "greedy" or "optimal", or an explicit path.

    See Also
    --------
    contract : Runs the plan.

    Examples
    --------
    >>> plan_contraction("bijk,bia,bjc->back", (8, 5, 5, 5), (8, 5, 2), (8, 5, 3))
    bijk,bia,bjc->back: 6,400 flops, largest array 400
      1. bijk,bia->bjka  as 8 x (25 x 5) @ (5 x 2)
      2. bjka,bjc->bkac  as 8 x (10 x 5) @ (5 x 3)
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"subscripts must be a string such as 'ij,jk->ik', got {subscripts!r}")
    shapes = tuple(tuple(map(int, getattr(x, "shape", x))) for x in operands)
    optimize = "auto" if isinstance(optimize, bool) else optimize  # as numpy.einsum's callers pass
    path = optimize if isinstance(optimize, str) else tuple(map(tuple, optimize))
    return _plan(subscripts, shapes, path)


@lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[Shape, ...], optimize: str | Path) -> ContractionPlan:
    terms, output = _parse(subscripts, shapes)
    sizes = _sizes(terms, shapes)
    equation = f"{','.join(terms)}->{output}"

    def extent(indices: Sequence[str]) -> Shape:
        return tuple(sizes[index] for index in indices)

    terms = [
        "".join(index for index, size in zip(term, shape, strict=True) if size == sizes[index])
        for term, shape in zip(terms, shapes, strict=True)
    ]
    preparations = []
    for i, term in enumerate(terms):
        needed = output + "".join(terms[:i] + terms[i + 1 :])
        terms[i], diagonals, summed = _simplify(term, needed)
        preparations.append(Reduction(extent(term), diagonals, summed))

    products = []
    for pair in _pairs(terms, output, [extent(term) for term in terms], optimize):
        # The larger operand goes first and sets the index order, so that it is seldom copied.
        first, second = sorted(pair, key=lambda i: (-math.prod(extent(terms[i])), -i))
        left, right = terms[first], terms[second]
        terms = [term for i, term in enumerate(terms) if i not in pair]
        needed = output + "".join(terms)
        batch = [index for index in left if index in right and index in needed]
        inner = [index for index in left if index in right and index not in needed]
        rows = [index for index in left if index not in right]
        columns = [index for index in right if index not in left]
        layouts = [
            MatrixStack(
                tuple(term.index(index) for group in groups for index in group),
                tuple(math.prod(extent(group)) for group in groups),
            )
            for term, groups in ((left, (batch, rows, inner)), (right, (batch, inner, columns)))
        ]
        result = "".join(batch + rows + columns)
        terms.append(result)
        products.append(
            Product(
                (first, second), layouts[0], layouts[1], extent(result), f"{left},{right}", result
            )
        )

    return ContractionPlan(
        equation,
        extent(output),
        sum(2 * math.prod(step.shape) * step.left.shape[2] for step in products),
        max(math.prod(shape) for shape in [extent(output), *(step.shape for step in products)]),
        tuple(preparations),
        tuple(products),
        tuple(terms[0].index(index) for index in output),
    )


def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str]:
    problem = f"subscripts {subscripts!r} do not fit operands of shapes {list(shapes)}"
    if not shapes:
        raise ValueError(problem)
    try:
        inputs, output, _ = opt_einsum.parser.parse_einsum_input([subscripts, *shapes], shapes=True)
    except (IndexError, ValueError) as error:
        raise ValueError(f"{problem}: {error}") from None
    terms = inputs.split(",")
    if [len(term) for term in terms] != [len(shape) for shape in shapes]:
        raise ValueError(f"{problem}: each operand needs one letter for each axis")
    return terms, output


def _sizes(terms: list[str], shapes: tuple[Shape, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for i, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        own = dict(zip(term, shape, strict=True))
        for index, size in zip(term, shape, strict=True):
            known = sizes.get(index, 1)
            if size != own[index] or (size != known and 1 not in (size, known)):
                other = own[index] if size != own[index] else known
                raise ValueError(
                    f"index {index!r} has length {size} in operands[{i}], of shape {shape}, "
                    f"but length {other} elsewhere"
                )
            sizes[index] = known if size == 1 else size
    return sizes


def _simplify(term: str, needed: str) -> tuple[str, tuple[tuple[int, int], ...], tuple[int, ...]]:
    """The term without repeated or unneeded indices, and the diagonals and sums that do it."""
    diagonals = []
    while index := next((index for index in term if term.count(index) > 1), None):
        first = term.index(index)
        diagonals.append((first, term.index(index, first + 1)))
        term = term.replace(index, "", 2) + index
    summed = tuple(axis for axis, index in enumerate(term) if index not in needed)
    return "".join(index for index in term if index in needed), tuple(diagonals), summed


def _pairs(terms: list[str], output: str, shapes: list[Shape], optimize: str | Path) -> Path:
    """opt_einsum's path, with any step of more than two operands cut into pairs."""
    if len(terms) <= 2:
        return ((0, 1),) if len(terms) == 2 else ()
    equation = f"{','.join(terms)}->{output}"
    strategy = optimize if isinstance(optimize, str) else list(optimize)
    try:
        path, _ = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=strategy)
    except (IndexError, KeyError) as error:
        raise ValueError(f"optimize={optimize!r} is no strategy or path: {error}") from None
    pairs: list[tuple[int, ...]] = []
    names = [object() for _ in terms]  # follows the operands as their positions shift
    ours = list(names)
    for step in path:
        merged, *others = (names.pop(i) for i in sorted(step, reverse=True))
        for other in others:
            pairs.append((ours.index(merged), ours.index(other)))
            ours = [name for name in ours if name not in (merged, other)]
            ours.append(merged := object())
        names.append(merged)
    if len(ours) > 1:
        raise ValueError(f"optimize={optimize!r} leaves {len(ours)} operands uncontracted")
    return tuple(pairs)


def plan_einsums(subscripts: str, shapes: tuple[Shape, ...]) -> list[tuple[tuple[int, ...], str]]:
    """A plan that holds at any batch size: the positions and the equation of each step."""
    terms, output = _parse(subscripts, shapes)
    steps = []
    for pair in _pairs(terms, output, list(shapes), "auto") or ((0,),):
        taken, terms = [terms[i] for i in pair], [x for i, x in enumerate(terms) if i not in pair]
        needed = output + "".join(terms)
        kept = "".join(dict.fromkeys(index for index in "".join(taken) if index in needed))
        terms.append(kept if terms else output)
        steps.append((pair, convert_to_valid_einsum_chars(f"{','.join(taken)}->{terms[-1]}")))
    return steps
