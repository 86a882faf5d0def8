"""Matrix products and Cholesky's method for matrices that stay on disk."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from tenskern._arrays import Array, using_backend
from tenskern._engine import Call, even_slices, working_numbers
from tenskern._store._files import atomic_file
from tenskern.backend import to_numpy

_LONGEST_STRIP = 4096  # which also bounds the terms that are summed in float32


def working_bytes() -> int:
    """The host's working memory."""
    with using_backend("numpy"):
        return 8 * working_numbers(Call("float64", "float64", "cpu", tracked=False))


def tile_side() -> int:
    """The side of a square tile, of which the working memory holds six in float64."""
    return min(math.isqrt(working_bytes() // 48), _LONGEST_STRIP)


def strip_products(
    readers: Sequence[Callable[[slice], Array]],
    height: int,
    width: int,
    place: Callable[[Array], Array],
) -> Array:
    """``A B'`` in float64, or ``A A'`` of one matrix, from functions that read some columns.

    Each strip's product is formed on the backend, in the strip's dtype. `height` bounds the rows.
    """
    total: Any = None
    for strip in even_slices(width, min(working_bytes() // (64 * height), _LONGEST_STRIP)):
        sides = [place(read(strip)) for read in readers]
        with np.errstate(over="ignore", invalid="ignore"):  # the callers check the result
            product = to_numpy(sides[0] @ sides[-1].T)
            del sides
            total = (
                product.astype(float, copy=False)
                if total is None
                else np.add(total, product, total)
            )
        del product
    return total


class TiledCholesky:
    """``A = L L'``, found and kept a tile at a time, in float64.

    Tiles that `folder` already has are trusted, so an interrupted factorisation resumes. Without
    a folder they stay in memory. At most five tiles are in use at once.
    """

    def __init__(self, parts: list[slice], folder: Path | None) -> None:
        self.parts, self.folder = parts, folder
        self._held: dict[tuple[int, int], Array] = {}
        order = [(i, j) for j in range(len(parts)) for i in range(j, len(parts))]
        self.missing = [x for x in order if folder is None or not self._file(*x).exists()]

    def factor(self, tile: Callable[[slice, slice], Array], advance: Callable[[int], None]) -> None:
        """`tile` gives a new array of A's entries. Raises LinAlgError unless A is definite."""
        for i, j in self.missing:
            # BLAS works in place on Fortran's order, so on the transpose.
            rest = np.ascontiguousarray(tile(self.parts[i], self.parts[j])).T
            for k in range(j):
                left = self._get(j, k).T
                right = left if i == j else self._get(i, k).T
                rest = blas.dgemm(-1.0, left, right, 1.0, rest, trans_a=True, overwrite_c=True)
                del left, right
            if i == j:
                rest = linalg.cholesky(rest, overwrite_a=True, check_finite=False)
            else:
                rest = blas.dtrsm(1.0, self._get(j, j).T, rest, trans_a=True, overwrite_b=True)
            self._put(i, j, rest.T)
            del rest
            advance(1)

    def solve(self, right: Array) -> Array:
        """``A^-1 right``, which reads the factor twice."""
        x, parts = right.copy(), self.parts
        for i, rows in enumerate(parts):
            for k in range(i):
                x[rows] -= self._get(i, k) @ x[parts[k]]
            x[rows] = linalg.solve_triangular(self._get(i, i), x[rows], lower=True)
        for i, rows in reversed(list(enumerate(parts))):
            for k in range(i + 1, len(parts)):
                x[rows] -= self._get(k, i).T @ x[parts[k]]
            x[rows] = linalg.solve_triangular(self._get(i, i), x[rows], lower=True, trans="T")
        return x

    def _file(self, i: int, j: int) -> Path:
        assert self.folder is not None
        return self.folder / f"{i}-{j}.tile"

    def _get(self, i: int, j: int) -> Array:
        return self._held[i, j] if self.folder is None else np.load(self._file(i, j))

    def _put(self, i: int, j: int, tile: Array) -> None:
        if self.folder is None:
            self._held[i, j] = tile
            return
        with atomic_file(self._file(i, j)) as stream:
            np.save(stream, tile)
