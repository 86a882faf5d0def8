"""Reading an einsum's subscripts against its operands.

The library's own formulas may put the last indices of a term in brackets, as in ``n(ijk)``. That
term is super-symmetric in them, and stored as a simplex: one axis of its distinct entries.
"""

import re
from typing import NamedTuple, TypeAlias

import opt_einsum

from tenskern._arrays import Shape
from tenskern._plans._simplex import simplex_side

# A length of None is one that a trace leaves symbolic.
Lengths: TypeAlias = tuple[int | None, ...]

# What a symbolic length is taken to be, for comparing routes.
_NOMINAL_LENGTH = 64


class Equation(NamedTuple):
    """One contraction, with its result and any ellipsis written out."""

    terms: tuple[str, ...]
    output: str
    packed: tuple[int, ...]  # for each term and then the output, how many indices are in brackets
    shapes: tuple[Lengths, ...]  # with a length for each index, packed or not
    sizes: dict[str, int]
    symbolic: frozenset[str]

    def __str__(self) -> str:
        *terms, output = map(bracketed, (*self.terms, self.output), self.packed)
        return f"{','.join(terms)}->{output}"

    def extent(self, indices: str) -> Shape:
        return tuple(self.sizes[index] for index in indices)


def bracketed(indices: str, packed: int) -> str:
    return f"{indices[:-packed]}({indices[-packed:]})" if packed else indices


def read_equation(subscripts: str, shapes: tuple[Lengths, ...]) -> Equation:
    """The `Equation`, or an error that says why these shapes do not fit the subscripts."""
    problem = f"subscripts {subscripts!r} do not fit operands of shapes {list(shapes)}"
    if not shapes:
        raise ValueError(problem)
    packed = (0,) * (len(shapes) + 1)
    if "(" in subscripts:
        packed = tuple(len(x.partition("(")[2][:-1]) for x in re.split(",|->", subscripts))
        subscripts = re.sub("[()]", "", subscripts)
        shapes = tuple(map(_unpacked, shapes, packed))
    try:
        inputs, output, _ = opt_einsum.parser.parse_einsum_input(
            [subscripts, *((1,) * len(shape) for shape in shapes)], shapes=True
        )
    except (IndexError, ValueError) as error:
        raise ValueError(f"{problem}: {error}") from None
    terms = tuple(inputs.split(","))
    if [len(term) for term in terms] != [len(shape) for shape in shapes]:
        raise ValueError(f"{problem}: each operand needs one letter for each axis")
    sizes = _sizes(terms, shapes)
    symbolic = frozenset(
        index
        for term, shape in zip(terms, shapes, strict=True)
        for index, size in zip(term, shape, strict=True)
        if size is None
    )
    sizes |= {index: _NOMINAL_LENGTH for index in symbolic if sizes.get(index, 1) == 1}
    return Equation(terms, output, packed, shapes, sizes, symbolic)


def _unpacked(shape: Lengths, order: int) -> Lengths:
    if not order:
        return shape
    return *shape[:-1], *[shape[-1] and simplex_side(shape[-1], order)] * order


def _sizes(terms: tuple[str, ...], shapes: tuple[Lengths, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for i, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        axes = [(index, size) for index, size in zip(term, shape, strict=True) if size is not None]
        own = dict(axes)
        for index, size in axes:
            known = sizes.get(index, 1)
            if size != own[index] or (size != known and 1 not in (size, known)):
                other = own[index] if size != own[index] else known
                raise ValueError(
                    f"index {index!r} has length {size} in operands[{i}], of shape {shape}, "
                    f"but length {other} elsewhere"
                )
            sizes[index] = known if size == 1 else size
    return sizes
