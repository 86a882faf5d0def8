"""The two stacks of bases that a matrix of kernels or distances compares."""

from dataclasses import dataclass, replace

import tensorly as tl

from tenskern._arrays import Array, ArrayLike, ops
from tenskern._engine import Call, Tiles, broadcast_batches, map_tiles, validate
from tenskern.grassmann._bases import check_bases, check_one_space, check_shape


@dataclass(frozen=True)
class BasisPair:
    """The (..., n, d, p) and (..., m, d, q) bases of matrices of pairs."""

    call: Call
    left: Array
    right: Array = None  # None means `left` again
    unchecked: bool = False  # these are the caller's X and Y, whose values are yet to be checked
    shares: int = 1  # how many of these share the working memory
    weights: tuple[Array, ...] = ()  # for each side, the (..., n, p) squared lengths of its columns

    @property
    def given(self) -> list[Array]:
        return [self.left] if self.right is None else [self.left, self.right]

    @property
    def ranks(self) -> tuple[int, int]:
        return self.left.shape[-1], self.given[-1].shape[-1]

    def on_diagonal(self, rows: slice, columns: slice) -> bool:
        return self.right is None and rows == columns

    def with_bases(self, bases: list[Array]) -> "BasisPair":
        right = None if self.right is None else bases[1]
        return replace(self, left=bases[0], right=right, weights=())

    def checked(self) -> "BasisPair":
        """This pair, with its values checked now and its `weights` applied."""
        if self.unchecked:
            for name, bases in zip("XY", self.given, strict=False):
                check_bases(self.call, name, bases)
        weights = [tl.sqrt(w)[..., None, :] for w in self.weights]
        scaled = [bases * w for bases, w in zip(self.given, weights, strict=False)]
        return replace(self.with_bases(scaled or self.given), unchecked=False)

    def matrix(self, tiles: Tiles, progress: bool = False) -> Array:
        """The matrices of which these are the `tiles`."""
        batch, counts = tuple(self.left.shape[:-3]), [x.shape[-3] for x in self.given]
        return map_tiles(
            self.call, tiles, *counts, batch=batch, progress=progress, inputs=self.given
        )


def validate_pair(X: ArrayLike, Y: ArrayLike, *, spectral: bool = False) -> BasisPair:
    """The arguments of a kernel or of pairwise distances, with their batch axes broadcast."""
    call, (X, Y) = validate(X=X, Y=Y, optional="Y", spectral=spectral)
    named = {name: x for name, x in (("X", X), ("Y", Y)) if x is not None}
    for name, bases in named.items():
        check_shape(name, bases)
        if bases.ndim < 3:
            raise ValueError(
                f"{name} has shape {tuple(bases.shape)}; kernels and pairwise distances take "
                "stacks (..., n, d, p) of bases, so pass a single basis as basis[None]"
            )
    check_one_space(X, X if Y is None else Y)
    batch = broadcast_batches(**{name: tuple(x.shape[:-3]) for name, x in named.items()})
    sides = [ops.broadcast_to(x, (*batch, *x.shape[-3:])) if batch else x for x in named.values()]
    return BasisPair(call, sides[0], None if Y is None else sides[1], unchecked=True)
