"""Powers of the Gram matrices of tensors' modes, which the tensor kernels compare under `gamma`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Shape, constant_table, flattened, ops
from tenskern._engine import (
    EPS,
    LARGEST,
    Call,
    Parameter,
    TileFunction,
    Tiles,
    as_one_array,
    broadcast_batches,
    check_finite,
    check_parameter,
    check_result,
    checking,
    float_if_readable,
    kernel_arguments,
    map_batch,
    map_tiles,
    noise_floor,
    split_filled,
    validate_types,
)
from tenskern._linalg import (
    eigh,
    floored_power,
    gram,
    matrix_function,
    max_abs,
    power_slopes,
    safe_divisor,
    times_power,
    unit_scaled,
)
from tenskern._plans import contract_chunk
from tenskern.algebra._internal import unfolding
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels._family import GrassmannKernel
from tenskern.kernels._median import median_where, sample
from tenskern.kernels._mode_bases import ModeOptions, chosen_modes, gathered, per_mode

_ALL = slice(None)


@dataclass(frozen=True)
class PowerPair:
    """One mode's powers P of the tensors X and, if there are two `sides`, of Y, over `unit`.

    A side is (..., n, d (d + 1) / 2, 1), with each P packed. For a `factored` mode, which is too
    long for that, it is (..., n, d, m), with ``P = A A'`` for each of its matrices A.
    """

    sides: list[Array]
    unit: Array
    factored: bool

    @classmethod
    def of(cls, sides: list[Array], *, factored: bool) -> "PowerPair":
        size = safe_divisor(reduce(ops.maximum, (max_abs(x, x.ndim).reshape(()) for x in sides)))
        unit = size * size if factored else size
        if checking():
            check_result("the power gamma", unit)
        return cls([x / size for x in sides], unit, factored)

    def products(self) -> Tiles:
        """Tiles of the inner products of the powers, over ``unit^2``."""
        left, right = self.sides[0], self.sides[-1]

        def tile(rows: slice, columns: slice) -> Array:
            a, b = left[..., rows, :, :], right[..., columns, :, :]
            if not self.factored:
                return contract_chunk("...nf,...mf->...nm", a[..., 0], b[..., 0])
            return tl.sum(contract_chunk("...ndp,...mdq->...nmpq", a, b) ** 2, axis=(-2, -1))

        length, width = left.shape[-2:]
        return TileFunction(tile, 3 * width**2, length * width)

    def half_squares(self) -> Tiles:
        """Tiles of ``|P - Q|^2 / 2``, over ``unit^2``."""
        products = self.products()
        squares = [gram(x.swapaxes(-1, -2)) if self.factored else x for x in self.sides]
        halves = [0.5 * tl.sum(x * x, axis=(-2, -1)) for x in squares]
        rounding = 32 * EPS[ops.dtype(self.unit)]

        def tile(rows: slice, columns: slice) -> Array:
            most = halves[0][..., rows, None] + halves[-1][..., None, columns]
            values = most - products(rows, columns)
            # A narrow bandwidth would turn the rounding between equal tensors into a distance.
            return tl.where(values <= rounding * most, 0.0, values)

        return TileFunction(tile, products.pair_cost + 3, products.item_cost)


@dataclass(frozen=True)
class PowerModes:
    """The `modes` that a tensor kernel compares, of `order` in all, with the powers of each."""

    call: Call
    modes: list[int]
    order: int
    pairs: list[PowerPair]

    def median(self, family: GrassmannKernel, which: Sequence[int]) -> Parameter:
        """The median of ``|P - Q| / sqrt(2)``, its square averaged over these modes; or 1."""
        unit = reduce(ops.maximum, (self.pairs[i].unit for i in which))
        call, total = replace(self.call.wide, tracked=False), 0.0
        for pair in (self.pairs[i] for i in which):
            some = replace(pair, sides=[sample(pair.sides[-1], -3)])
            *batch, count = some.sides[0].shape[:-2]
            squares = map_tiles(call, some.half_squares(), count, batch=tuple(batch))
            total = total + squares * (pair.unit / unit) ** 2 / len(which)
        return float_if_readable(safe_divisor(unit * tl.sqrt(median_where(total, total > 0, 0.0))))

    def spread(self) -> Array:
        """As `median` of all modes, for the mean over a few tensors, and with its derivatives."""
        unit = reduce(ops.maximum, (pair.unit for pair in self.pairs))
        means = [
            replace(pair, sides=pair.sides[-1:]).half_squares()(_ALL, _ALL).mean()
            * (pair.unit / unit) ** 2
            for pair in self.pairs
        ]
        return unit * tl.sqrt(safe_divisor(sum(means) / len(means)))

    def source(self, i: int, kernel: GrassmannKernel) -> tuple[Tiles, GrassmannKernel, int]:
        """Tiles for mode `i`, and the kernel and the rank with which `GrassmannKernel.of` goes."""
        pair = self.pairs[i]
        if not kernel.radial:
            products = TileFunction.mapping(lambda x: x * pair.unit * pair.unit, pair.products())
            return products, kernel, 1
        narrowest = pair.unit / LARGEST[self.call.work] ** 0.2
        gain = (pair.unit / ops.maximum(kernel.bandwidth + 0 * pair.unit, narrowest)) ** 2
        squares = TileFunction.mapping(lambda x: gain * x, pair.half_squares())
        return squares, replace(kernel, bandwidth=1.0), 1

    @property
    def batch(self) -> Shape:
        return tuple(self.pairs[0].sides[0].shape[:-3])

    def matrix(self, tiles: Tiles, family: GrassmannKernel, progress: bool) -> Array:
        sides = self.pairs[0].sides
        counts = [x.shape[-3] for x in sides]
        matrix = map_tiles(
            self.call, tiles, *counts, batch=self.batch, progress=progress, inputs=sides
        )
        if checking() and not family.radial:
            check_result(f"a {family.kind} kernel with gamma", matrix)
        return matrix


def power_modes(X: Array, Y: Array | None, options: ModeOptions) -> PowerModes:
    """The validated input of a tensor kernel with `gamma`."""
    data = {name: gathered(name, x) for name, x in kernel_arguments(X, Y).items()}
    for name in ("rank", "uncertainty", "uncertainty_y"):
        if getattr(options, name) is not None:
            raise ValueError(f"{name} belongs to subspaces, which gamma replaces; leave one out")
    if any(isinstance(x, ModeSubspaces) for x in data.values()):
        raise ValueError("gamma needs the tensors themselves, since ModeSubspaces have no sizes")
    call = validate_types(data.items(), spectral=True)
    arrays = {name: as_one_array(name, x, call) for name, x in data.items()}
    leads, shapes = zip(*(_axes(name, x, options.order) for name, x in arrays.items()), strict=True)
    if (shape := shapes[0]) != shapes[-1]:
        raise ValueError(f"X holds tensors of shape {shape} but Y of shape {shapes[-1]}")
    modes = chosen_modes(options.modes, len(shape))
    given = per_mode("gamma", options.gamma, modes, len(shape))
    gammas = [check_parameter("gamma", gamma, positive=True) for gamma in given]
    batch = broadcast_batches(**{name: lead[:-1] for name, lead in zip(data, leads, strict=True)})
    size = math.prod(shape)
    forms = [_form(shape[mode], size // shape[mode]) for mode in modes]
    sides = [min(shape[mode], size // shape[mode]) for mode in modes]
    cost = 4 * size + 8 * max(sides) ** 2 + 4 * sum(map(math.prod, forms))

    def compute(chunk: Array) -> list[Array]:
        x, scale = unit_scaled(chunk, len(shape))
        each = zip(modes, gammas, strict=True)
        return [_power(call, unfolding(x, m), scale.reshape(-1, 1, 1), gamma) for m, gamma in each]

    found = []
    for (name, x), lead in zip(arrays.items(), leads, strict=True):
        check_finite(name, call.place(x))
        powers = map_batch(call.wide, compute, [x], lead, forms, cost, progress=options.progress)
        found.append([ops.broadcast_to(p, (*batch, *p.shape[-3:])) if batch else p for p in powers])
    pairs = [
        PowerPair.of(list(both), factored=_is_factored(shape[mode], size // shape[mode]))
        for mode, both in zip(modes, zip(*found, strict=True), strict=True)
    ]
    return PowerModes(call, modes, len(shape), pairs)


def _axes(name: str, x: Array, order: int | None) -> tuple[Shape, Shape]:
    """The leading axes, which end in n, and the shape of one tensor."""
    lead, shape = split_filled(name, x, max(x.ndim - 1, 1) if order is None else order)
    if not lead or len(shape) < 2:
        raise ValueError(
            f"{name} has shape {lead + shape}, but must be (n, *shape) with at least two modes; "
            f"pass a single tensor as {name}[None]"
        )
    return lead, shape


def _is_factored(rows: int, columns: int) -> bool:
    """Whether a packed power would be slower to compare than its factor, or much larger."""
    return rows > 2 * columns**2 or rows > max(256, 4 * columns)


def _form(rows: int, columns: int) -> Shape:
    return (rows, columns) if _is_factored(rows, columns) else (rows * (rows + 1) // 2, 1)


def _power(call: Call, matrix: Array, scale: Array, gamma: Parameter) -> Array:
    """``(X X')^gamma`` for the unfoldings X = scale * matrix, in the form of a `PowerPair`."""
    rows, columns = matrix.shape[1:]
    if rows <= columns:
        power = _on_range(call, gram(matrix), gamma)
    else:
        factor = matrix @ _on_range(call, gram(matrix.swapaxes(1, 2)), (gamma - 1) / 2)
        if _is_factored(rows, columns):
            return times_power(factor, scale, gamma)
        power = gram(factor)
    packed = ops.take(flattened(power), _upper(power, rows), 1) * _multiplicities(power, rows)
    return times_power(packed[:, :, None], scale, 2 * gamma)


def _on_range(call: Call, products: Array, exponent: Parameter) -> Array:
    """A power of Gram matrices. Eigenvalues that are rounding, which it would amplify, stay 0."""
    values, vectors = eigh(products)
    floor = max(noise_floor(call) ** 2, max(32, products.shape[1]) * EPS[call.work])
    values = tl.where(values <= floor * values[:, :1], 0.0, values)
    slopes = power_slopes(values, exponent)
    return matrix_function(
        products, values, vectors, lambda x: floored_power(x, exponent, 0.0), slopes
    )


@constant_table
def _upper(side: int) -> Array:
    return np.ravel_multi_index(np.triu_indices(side), (side, side))


@constant_table
def _multiplicities(side: int) -> Array:
    """Their roots, which make the dot products of packed matrices those of the whole ones."""
    return np.where(np.equal(*np.triu_indices(side)), 1.0, math.sqrt(2))
