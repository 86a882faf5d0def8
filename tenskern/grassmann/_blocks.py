"""The contractions that compare every basis A of one stack with every B of another."""

from dataclasses import replace

from tenskern._arrays import Array, ops
from tenskern._engine import EPS, checking, deferring, policy
from tenskern._linalg import NODES_AT_ONCE, as_planes, log_abs_det, polish, sum_of_ratios
from tenskern._plans import RATIOS, VOLUME, BlockMeasure, ContractionTiles
from tenskern.grassmann._bases import check_errors, orthogonality_errors
from tenskern.grassmann._basis_pair import BasisPair


def overlaps(pair: BasisPair, *, polished: bool = False) -> ContractionTiles:
    """``|A'B|_F^2``, for columns that need not be orthonormal, unless they are to be `polished`."""
    pair, rough = _checked(pair, polished=polished)
    A, B, prepare = pair.left, pair.given[-1], polish if rough else None
    equation = "...adp,...bdq,...aep,...beq->...ab"
    return ContractionTiles(pair.call, equation, A, B, A, B, prepare=prepare, shares=pair.shares)


def weighted_overlaps(pair: BasisPair) -> ContractionTiles:
    """`overlaps`, with the pair's weights as operands of their own, and not in its bases."""
    A, B, v, w = pair.left, pair.given[-1], pair.weights[0], pair.weights[-1]
    equation = "...adp,...bdq,...aep,...beq,...ap,...bq->...ab"
    return ContractionTiles(pair.call, equation, A, B, A, B, v, w, shares=pair.shares)


def crosses(
    pair: BasisPair, measure: BlockMeasure, *further: object, polished: bool
) -> ContractionTiles:
    """A `measure` of each ``A'B``."""
    pair, rough = _checked(pair, polished=polished)
    return ContractionTiles(
        *(pair.call, "...adp,...bdq->...abpq", pair.left, pair.given[-1]),
        prepare=polish if rough else None,
        shares=pair.shares,
        measure=measure,
        further=further,
    )


def _checked(pair: BasisPair, *, polished: bool) -> tuple[BasisPair, bool]:
    """The pair with its values checked, and whether its bases are yet to be polished.

    Polishing leaves a few roundings of error, so it cannot improve on bases that have no more.
    """
    chosen, double = policy(*pair.given), all(ops.dtype(x) == "float64" for x in pair.given)
    may_judge = not (chosen.traced or chosen.gpu or pair.weights or ops.tracks(*pair.given))
    if deferring() or not (polished and double and may_judge):
        return pair.checked(), polished
    errors = [orthogonality_errors(pair.call, bases) for bases in pair.given]
    if pair.unchecked and checking():
        for name, bases, own in zip("XY", pair.given, errors, strict=False):
            check_errors(pair.call, name, bases, own)
    rough = not all(bool((own <= 8 * EPS["float64"]).all()) for own in errors)
    return replace(pair, unchecked=False), rough


def _log_determinants(product: Array) -> Array:
    return log_abs_det(product.swapaxes(1, 2))


def _ratios(product: Array, rule: Array, *shorter: object) -> Array:
    return sum_of_ratios(as_planes(product), rule).reshape(product.shape[0], product.shape[2])


def _ratios_cost(p: int, q: int, rule: Array, *shorter: object) -> int:
    nodes = len(rule) if ops.is_gpu(ops.device(rule)) else NODES_AT_ONCE
    return 4 * p * q + 8 * min(p, q) + 3 * nodes


# ``log |det A'B|``, for one rank.
LOG_DETERMINANTS = BlockMeasure(
    "log determinants", _log_determinants, lambda p, q: 4 * p * q + 4, VOLUME
)
# The `sum_of_ratios` of ``A'B`` under a rule; no gradient. A shorter rule may follow, with the
# least squared singular value for which it serves. Only the Numba routine chooses between them.
SUMS_OF_RATIOS = BlockMeasure("sums of ratios", _ratios, _ratios_cost, RATIOS)
# What a caller's function makes of the singular values of ``A'B``.
SPECTRA = BlockMeasure(
    "spectra",
    lambda product, function: function(product),
    lambda p, q, _: 4 * p * q + 8 * min(p, q),
)
