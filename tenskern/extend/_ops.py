"""The primitives that TensorLy lacks, on whichever backend is active."""

from collections.abc import Callable, Sequence
from typing import Any

from tenskern._arrays import Array, Shape
from tenskern._arrays import ops as active
from tenskern._engine import Call, entry_point, map_batch, noise_floor, validate
from tenskern._linalg import (
    determinant,
    eigenvalues,
    eigh,
    find_ties,
    fix_signs,
    root,
    settle_ties,
    singular_values,
    symmetric_part,
    track_axes,
    unit_scaled,
)


class Primitives:
    """What formulas need beyond `tensorly`'s functions, ``@`` and arithmetic.

    Each is batched over leading axes, and works under every transform.
    """

    def dtype(self, x: Array) -> str:
        """The name of the dtype, such as "float32"."""
        return active.dtype(x)

    def astype(self, x: Array, dtype: str) -> Array:
        """`x` in the dtype of this name."""
        return active.astype(x, dtype)

    def constant(self, values: Any, like: Array) -> Array:
        """Host values on the device of `like`. Floats take its dtype, and indices stay indices."""
        return active.constant(values, like)

    def detach(self, x: Array) -> Array:
        """`x` without its derivative."""
        return active.detach(x)

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array:
        """`x` repeated to this shape, without a copy."""
        return active.broadcast_to(x, shape)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        """The slices at 1-D `indices`, which come from `constant` and must be in range."""
        return active.take(x, indices, axis)

    def diagonal(self, x: Array) -> Array:
        """The diagonals of the matrices in the last two axes."""
        return active.diagonal(x)

    def sum(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        """The sum, keeping the reduced axes."""
        return active.sum(x, axis)

    def max(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        """The maximum, keeping the reduced axes."""
        return active.max(x, axis)

    def min(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        """The minimum, keeping the reduced axes."""
        return active.min(x, axis)

    def maximum(self, x: Array, y: Array) -> Array:
        """The larger of two arrays, entry by entry."""
        return active.maximum(x, y)

    def minimum(self, x: Array, y: Array) -> Array:
        """The smaller of two arrays, entry by entry."""
        return active.xp.minimum(x, y)

    def log1p(self, x: Array) -> Array:
        """``log(1 + x)``, exact for small x."""
        return active.log1p(x)

    def expm1(self, x: Array) -> Array:
        """``exp(x) - 1``, exact for small x."""
        return active.expm1(x)

    def sqrt(self, x: Array) -> Array:
        """``sqrt(max(x, 0))``, with derivative 0 at 0: for distances."""
        return _sqrt(x)

    def inv(self, x: Array) -> Array:
        """The inverses of regular matrices."""
        return active.inv(x)

    def cholesky(self, x: Array) -> Array:
        """The lower Cholesky factors of positive definite matrices."""
        return active.cholesky(x)

    def det(self, x: Array) -> Array:
        """Determinants, whose gradient is right at singular matrices too."""
        return _det(x)

    def eigh(self, x: Array) -> tuple[Array, Array]:
        """The eigenvalues, largest first, and eigenvectors of symmetric matrices.

        Where eigenvalues repeat, `subspace`'s rule chooses the vectors, and derivatives are finite.
        """
        return _eigh(x)

    def svdvals(self, x: Array) -> Array:
        """The singular values, largest first, with derivative 0 at those that are 0."""
        return _svdvals(x)


ops = Primitives()


@entry_point(overflow="none", native=True)
def _sqrt(x: Array) -> Array:
    return root(x)


def _on_matrices(x: Array, function: Callable[[Call, Array], Any], *shapes: Shape) -> list[Array]:
    call, (x,) = validate(x=x)
    cost = 12 * x.shape[-2] * x.shape[-1]
    return map_batch(
        call, lambda chunk: function(call, chunk), [x], tuple(x.shape[:-2]), shapes, cost
    )


@entry_point(overflow="none", item_axes={"x": 2})
def _det(x: Array) -> Array:
    return _on_matrices(x, determinant, ())[0]


@entry_point(overflow="none", item_axes={"x": 2})
def _eigh(x: Array) -> tuple[Array, Array]:
    def solve(call: Call, chunk: Array) -> tuple[Array, Array]:
        values, vectors = eigh(chunk := symmetric_part(chunk))
        heights = unit_scaled(values, 1)[0] + 2  # positive, whatever the signs
        vectors = settle_ties(vectors, find_ties(heights**2), chunk.shape[1])
        turned = track_axes(
            lambda basis, y: basis.swapaxes(1, 2) @ y @ basis, [chunk], vectors, call.eps
        )
        return eigenvalues(chunk, values, vectors), fix_signs(turned)

    values, vectors = _on_matrices(x, solve, x.shape[-1:], x.shape[-2:])
    return values, vectors


@entry_point(overflow="none", item_axes={"x": 2})
def _svdvals(x: Array) -> Array:
    def solve(call: Call, chunk: Array) -> Array:
        chunk, scale = unit_scaled(
            chunk if chunk.shape[1] >= chunk.shape[2] else chunk.swapaxes(1, 2), 2
        )
        return singular_values(call, chunk, noise_floor(call)) * scale[:, 0]

    return _on_matrices(x, solve, (min(x.shape[-2:]),))[0]
