"""Measures of all pairs of subspaces, from their cosines wherever those will do.

One matrix product gives a whole tile, but only through cosines, which hide small angles. Each
measure therefore has a second, exact form for paired bases, and the pairs of a tile that need
it are measured again.
"""

from dataclasses import replace

import tensorly as tl

from tenskern._arrays import Array, get_config, ops
from tenskern._engine import (
    EPS,
    Call,
    Policy,
    Tiles,
    budget,
    even_slices,
    map_broadcast,
    may_compile,
    policy,
    route,
)
from tenskern._linalg import (
    LARGEST_PLANES,
    LEAST_SQUARE,
    arc_rule,
    eigenvalues,
    eigh,
    gram,
    in_solver_batches,
    not_negative,
    one_pass_suffices,
    root,
    short_arc_rule,
)
from tenskern._simd import runs_compiled
from tenskern.grassmann._angle_sums import AngleSum, arcs, log_volume, paired_measure
from tenskern.grassmann._angles import (
    OfAngles,
    half_norms,
    paired_cost,
    squared_chord,
    weighted_chord,
)
from tenskern.grassmann._basis_pair import BasisPair
from tenskern.grassmann._blocks import (
    LOG_DETERMINANTS,
    SPECTRA,
    SUMS_OF_RATIOS,
    crosses,
    overlaps,
    weighted_overlaps,
)


class _Measure:
    """A measure that is 0 between a subspace and itself. `exact` keeps small angles."""

    def __init__(self, pair: BasisPair, source: Tiles, *, exact: bool) -> None:
        self.pair, self.call, self.source = pair, pair.call, source
        self.pair_cost, self.item_cost = source.pair_cost + 3, source.item_cost
        call = pair.call
        self.near = EPS[call.work] ** 0.25  # a squared angle that cosines give to 3/4 of its digits
        self.exact = exact and policy().may_wait

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """A tile, and which of its entries are in doubt; that may be None if not `exact`."""
        raise NotImplementedError

    def paired(self, left: Array, right: Array) -> Array:
        """The exact values for two chunks of bases."""
        raise NotImplementedError

    def __call__(self, rows: slice, columns: slice) -> Array:
        mirrored = self.pair.on_diagonal(rows, columns)
        values, doubt = self.fast(rows, columns)
        if mirrored:
            apart = ops.off_diagonal(values)
            values, doubt = tl.where(apart, values, 0.0), None if doubt is None else doubt & apart
        if doubt is None or not bool(doubt.any()):
            return values
        left, right = self.pair.left[rows], self.pair.given[-1][columns]
        i, j = ops.xp.where(ops.xp.triu(doubt | doubt.T) if mirrored else doubt)
        values, exact = tl.where(doubt, 0.0, values), self._again(left, right, i, j)
        values[i, j] = exact
        if mirrored:
            values[j, i] = exact
        return values

    def _again(self, left: Array, right: Array, i: Array, j: Array) -> Array:
        """The exact values of ``left[i]`` against ``right[j]``."""
        cost, load = paired_cost(left, right), self.call.load
        most = budget(self.call, cost).numbers // (2 * cost)
        if not self.call.gpu:  # a few doubtful pairs should not outweigh the tile's own bases
            most = min(most, max(2**16 // cost, (len(left) + len(right)) // 4, len(i) // 16))
        parts = even_slices(len(i), most)
        pieces = [self.paired(load(left[i[part]]), load(right[j[part]])) for part in parts]
        return tl.concatenate(pieces, axis=0)


class Chords(_Measure):
    """``sum sin^2``. For `weighted` bases, of one rank, ``|A A' - B B'|_F^2 / 2``."""

    def __init__(self, pair: BasisPair, *, exact: bool, weighted: bool = False) -> None:
        self.weighted = weighted
        # Bases that need no gradient of their own, such as pivots, then stay out of the graph.
        if not exact and ops.tracks(*pair.weights):
            super().__init__(pair, weighted_overlaps(pair), exact=False)
            self.halves = list(map(_weighted_half_norms, pair.given, pair.weights))
            return
        pair = pair.checked() if pair.weights else pair
        super().__init__(pair, overlaps(pair, polished=not weighted), exact=exact)
        self.halves = [_half_norms(pair.call, x) for x in pair.given if weighted]

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        most: Array = min(self.pair.ranks)
        if self.weighted:
            most = self.halves[0][..., rows, None] + self.halves[-1][..., None, columns]
        values = not_negative(most - self.source(rows, columns))
        return values, values < self.near * most if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return weighted_chord(left, right) if self.weighted else squared_chord(left, right)


class Spectra(_Measure):
    """Any function of the sines and cosines of the principal angles that is never negative."""

    def __init__(self, pair: BasisPair, function: OfAngles) -> None:
        super().__init__(pair, crosses(pair, SPECTRA, self._marked, polished=True), exact=True)
        self.function = function

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        values = self.source(rows, columns)
        return values, values < 0 if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return paired_measure(self.call, self.function, left, right)

    def _marked(self, product: Array) -> Array:
        """The values, with -1 for those in doubt."""
        n, p, m, q = product.shape
        cross = tl.transpose(product, (0, 2, 1, 3) if p >= q else (0, 2, 3, 1))
        cross = cross.reshape(n * m, max(p, q), min(p, q))
        if isinstance(self.function, AngleSum) and ops.tracks(cross):
            products = ops.contiguous(cross.swapaxes(1, 2)) @ cross
            squares, vectors = eigh(products)
            squares = tl.clip(squares, 0.0, 1.0)
            values = self.function.of_spectrum(products, squares, vectors, 1 - squares)
        else:
            squares = _squared_singular_values(cross)
            values = self.function(root(1 - squares), root(squares))
        if self.exact:  # squaring also blurs the cosines that are far smaller than the largest
            least, most = squares[:, -1], squares[:, 0]
            doubt = (least > 1 - self.near) | (least < (self.near * most) ** 2)
            values = tl.where(doubt, -1.0, values)
        return values.reshape(n, m)


class _Arcs(_Measure):
    """``sum t^2``, by the `arc_rule`."""

    def __init__(self, pair: BasisPair) -> None:
        self.rank = min(pair.ranks)
        like = pair.call.load(pair.left[:0])
        rules = arc_rule(like, self.rank), short_arc_rule(like, self.rank), LEAST_SQUARE
        super().__init__(pair, crosses(pair, SUMS_OF_RATIOS, *rules, polished=True), exact=True)

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        values = self.source(rows, columns)
        return values, values < self.near * self.rank if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return paired_measure(self.call, arcs, left, right)


class Determinants:
    """Tiles of ``-log det(A'B)^2`` for bases of one rank, just as they come out."""

    def __init__(self, pair: BasisPair, *, polished: bool = False) -> None:
        self.work, (side, rank) = pair.call.work, pair.left.shape[-2:]
        compiles = may_compile(policy()) and pair.left.ndim == 3 and not ops.tracks(*pair.given)
        # Numba's routine gains more than a float32 product does.
        if compiles and LOG_DETERMINANTS.compiles(rank, rank) and side < 32 * rank:
            work = "float64" if get_config().precision == "double" else self.work
            pair = replace(pair, call=replace(pair.call, work=work))
        self.source = crosses(pair, LOG_DETERMINANTS, polished=polished)
        self.pair_cost, self.item_cost = self.source.pair_cost + 3, self.source.item_cost

    def __call__(self, rows: slice, columns: slice) -> Array:
        logs = self.source(rows, columns)
        return -2 * ops.astype(logs, self.work)


class Volumes(_Measure):
    """``-sum log cos^2``, for bases of one rank."""

    def __init__(self, pair: BasisPair, *, exact: bool) -> None:
        super().__init__(pair, Determinants(pair, polished=True), exact=exact)

    def fast(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        values = not_negative(self.source(rows, columns))
        return values, values < self.near * self.pair.ranks[0] if self.exact else None

    def paired(self, left: Array, right: Array) -> Array:
        return paired_measure(self.call, log_volume, left, right)


def _can_refine(policy: Policy, pair: BasisPair, exact: bool | None = True, *rest: object) -> bool:
    """Whether the call makes one matrix, and can find the pairs that cosines leave in doubt.

    Finding them reads values back from the device. That is needless for input narrower than
    float64, whose cosines are exact enough when they are computed in float64.
    """
    single = pair.left.ndim == 3 and all(map(len, pair.given))
    return exact is not False and single and (policy.may_wait or one_pass_suffices(pair.call))


@route(_can_refine)
def refined_chords(pair: BasisPair, exact: bool | None, weighted: bool) -> Tiles:
    return Chords(pair, exact=True, weighted=weighted)


@route(_can_refine)
def refined_volumes(pair: BasisPair, exact: bool | None) -> Tiles:
    return Volumes(pair, exact=True) if pair.ranks[0] == pair.ranks[1] else NotImplemented


@route(_can_refine)
def refined_angles(pair: BasisPair, measure: OfAngles) -> Tiles:
    small = min(pair.ranks) > 1 and max(pair.ranks) <= LARGEST_PLANES
    if measure is arcs and small and pair.call.work == "float64" and not ops.tracks(*pair.given):
        return _Arcs(pair)
    return Spectra(pair, measure)


def _squared_singular_values(matrix: Array) -> Array:
    """The eigenvalues of ``matrix' matrix``, descending, good to eps times the largest."""
    if matrix.shape[2] == 1:
        return tl.sum(matrix * matrix, axis=1)
    products = ops.contiguous(matrix.swapaxes(1, 2)) @ matrix
    if ops.tracks(matrix) or runs_compiled(products):
        return eigenvalues(products, *eigh(products))
    return -in_solver_batches(lambda x: (ops.xp.linalg.eigvalsh(x),), -products)[0]


def _half_norms(call: Call, bases: Array) -> Array:
    cost = 2 * bases.shape[1] * bases.shape[2]
    return map_broadcast(call.wide, half_norms, (), cost, bases=(bases, 2))


def _weighted_half_norms(bases: Array, weights: Array) -> Array:
    squares = gram(bases.swapaxes(-1, -2)) ** 2
    return 0.5 * tl.sum(squares * weights[..., :, None] * weights[..., None, :], axis=(-2, -1))
