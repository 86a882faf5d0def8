"""``|A'B|_F^2`` for all pairs of two stacks of bases, a tile at a time."""

from tenskern._arrays import Array, ops
from tenskern._linalg import simplices
from tenskern.grassmann._basis_pair import BasisPair
from tenskern.grassmann._blocks import block_norms
from tenskern.grassmann._stacks import Stacks, room

# What writing, squaring and summing one entry of a product costs, in multiply-adds.
_ENTRY = 48
# What forming one entry of a projector and packing it costs, likewise.
_PACKING = 100
# A cost that keeps tiles of projectors within a core's cache, where mirroring them is cheap.
_SMALL_TILES = 15
# Up to this many pairs, one product of projectors is faster than tiles of them.
_AT_ONCE = 2**21


class Overlap:
    """Tiles of ``|A'B|_F^2``, for columns that need not be orthonormal.

    It takes the cheaper of two routes: one product of the stacked bases, at d p q a pair, or
    one product of their packed projectors, at d (d + 1) / 2. `pair_cost` and `item_cost` are
    those of `map_tiles`.
    """

    def __init__(self, pair: BasisPair, *, polished: bool = False) -> None:
        side, (p, q) = pair.left.shape[1], pair.ranks
        items = sum(map(len, pair.given))
        pairs = len(pair.left) * (items / 2 if pair.right is None else len(pair.right))
        forming = items * side**2 * (_PACKING + max(p, q))
        cheaper = pairs * simplices.simplex_size(side, 2) + forming < pairs * p * q * (
            side + _ENTRY
        )
        self.packed = cheaper and 64 * side**2 <= room(pair)
        self.stacks = Stacks(pair, packed=self.packed, polished=polished, compilable=True)
        self.cost = p * q + q
        packed_cost = 1 if pair.call.gpu else _SMALL_TILES
        self.pair_cost = packed_cost if self.packed else self.stacks.pair_cost(self.cost)
        self.item_cost = self.stacks.item_cost

    def __call__(self, rows: slice, columns: slice) -> Array:
        if self.packed:
            left, right = self.stacks.parts(rows, columns)
            return left[:, 0] @ right[:, 0].T
        return self.stacks.reduce(rows, columns, block_norms, self.cost)

    def at_once(self) -> Array:
        """The whole matrix in the call's dtype, or None where tiles serve better."""
        pair = self.stacks.pair
        n, m = len(pair.left), len(pair.given[-1])
        if not (self.packed and self.stacks.ready and n * m <= min(_AT_ONCE, room(pair) // 3)):
            return None
        matrix = self(slice(0, n), slice(0, m))
        return pair.call.finish(symmetrized(matrix) if pair.right is None else matrix)


def symmetrized(product: Array) -> Array:
    """A product ``a @ a.T``, made exactly symmetric. NumPy's is already: it mirrors one half."""
    return product if ops.name == "numpy" else 0.5 * product + 0.5 * product.T
