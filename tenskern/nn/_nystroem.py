"""Nyström features on pivots that follow the training data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tenskern._arrays import ops, using_backend
from tenskern._engine import without_checks
from tenskern._utils import check_int, check_number
from tenskern.grassmann import ModeSubspaces
from tenskern.kernels import nystroem_features, soft_kmeans
from tenskern.nn._collective import joined, share_buffers
from tenskern.nn._pooling import call_operator
from tenskern.nn._room import ensure_room
from tenskern.nn._statistics import Centring, closest_rotation, refitting, sample, updating, widened
from tenskern.nn._subspaces import SumProductKernel, basis_sizes, checked_bases

_ITERATIONS = 5


class PivotFeatures(nn.Module):
    """Centred Nyström features of items that come as a list of parts, one buffer a part."""

    n_seen: Tensor
    rotation: Tensor
    _space = "grassmann"  # where `soft_kmeans` clusters the items

    def __init__(self, pivots: Sequence[Tensor], kernel: Callable[..., Tensor], ridge: float):
        super().__init__()
        if not callable(kernel):
            raise TypeError(f"kernel must be a callable k(X, Y), got {kernel!r}")
        self.kernel, self.ridge = kernel, check_number("ridge", ridge, least=0)
        self.n_pivots, self._names = len(pivots[0]), [f"pivots_{m}" for m in range(len(pivots))]
        for name, part in zip(self._names, pivots, strict=True):
            self.register_buffer(name, part)
        self.register_buffer("n_seen", torch.tensor(0))  # the pivots that come from data
        self.register_buffer("rotation", torch.eye(self.n_pivots))
        self.centring = Centring(self.n_pivots)

    def _items(self, parts: Sequence[Tensor]) -> Any:
        """The parts in the form that the kernel and `soft_kmeans` take."""
        raise NotImplementedError

    def _copied(self, part: Tensor) -> Tensor:
        """A copy of some pivots, since the buffers may change before the backward pass."""
        return part.clone()

    def _stored(self) -> list[Tensor]:
        return [self.get_buffer(name) for name in self._names]

    def _centred(self, parts: Sequence[Tensor]) -> Tensor:
        with trusted(self.rotation):
            features = self._features(parts)
            features = features @ self.rotation.to(features.dtype, copy=True)
            features = self.centring(features).to(self.rotation.dtype)
        if updating(self) and (torch.compiler.is_compiling() or int(self.n_seen) < self.n_pivots):
            self._adopt(parts)
        return features

    def _features(self, parts: Sequence[Tensor]) -> Tensor:
        pivots = [self._copied(widened(part)) for part in self._stored()]
        items = self._items([x.to(z.dtype) for x, z in zip(parts, pivots, strict=True)])
        return nystroem_features(items, self._items(pivots), kernel=self.kernel, ridge=self.ridge)

    def _adopt(self, parts: Sequence[Tensor]) -> None:
        """Let items take the places of the random pivots that are left."""
        places = torch.arange(self.n_pivots, device=self.n_seen.device) - self.n_seen
        for stored, part in zip(self._stored(), parts, strict=True):
            if len(rows := joined(part)):
                taken = ((places >= 0) & (places < len(rows))).view(-1, *(1,) * (rows.ndim - 1))
                stored.copy_(torch.where(taken, rows[places.clamp(0, len(rows) - 1)], stored))
        self.n_seen.add_(len(rows)).clamp_(max=self.n_pivots)

    def _centres(self, parts: Sequence[Tensor], count: int) -> Sequence[Tensor]:
        """The parts of `count` pivots that stand for a sample."""
        found = soft_kmeans(self._items(parts), count, n_iter=_ITERATIONS, space=self._space)[0]
        return getattr(found, "bases", [found])

    def _cluster(self, parts: Sequence[Tensor]) -> Tensor:
        """Replace the pivots by clusters of a sample, and return the sample's new features."""
        before = self._features(parts)
        count = min(self.n_pivots, len(parts[0]))
        for stored, part in zip(self._stored(), self._centres(parts, count), strict=True):
            stored[:count] = part
        self.n_seen.fill_(self.n_pivots)
        after, before = self._features(parts), before @ self.rotation.to(before.dtype)
        rotation = closest_rotation(after - after.mean(0), before - before.mean(0))
        self.rotation.copy_(rotation)
        self.centring.fit(after @ rotation)
        return after @ rotation


class Nystroem(PivotFeatures):
    r"""The Nyström layer: features of `ModeSubspaces` whose dot products approximate a kernel.

    .. math:: k(X, Z) \, (k(Z, Z) + \epsilon I)^{-1/2} R - \text{mean}

    It gives (batch, n_pivots). Gradients reach the input and the kernel's parameters. The pivots
    :math:`Z` are bases, kept as buffers: `refresh` finds them by soft k-means, and until then the
    first training items serve. The mean is a running one of the training features, so an item's
    features never depend on its batch. :math:`R` is a rotation, which changes no inner product;
    `refresh` sets it.

    Under `torch.distributed`, `refresh` and training-mode calls pool the data of all processes,
    so all must make them together.

    Parameters
    ----------
    shape : sequence of int
        The sizes of the tensors' modes.
    rank : int or sequence of int
        One rank for all modes, or one for each.
    n_pivots : int
        The number of pivots, and of features.
    kernel : callable, optional
        A definite ``k(X, Y)`` on `ModeSubspaces`, module or function; by default a
        `SumProductKernel`.
    ridge : float
        :math:`\epsilon`, as a share of the mean diagonal entry of :math:`k(Z, Z)`. It bounds the
        gradient where pivots nearly coincide.

    See Also
    --------
    tenskern.kernels.nystroem_features : The same features as a function.

    Examples
    --------
    >>> from tenskern.nn import ModeSubspaceLayer
    >>> subspaces = ModeSubspaceLayer(2)(torch.randn(20, 4, 6))
    >>> layer = Nystroem((4, 6), 2, 5)
    >>> layer.refresh([subspaces])
    >>> layer(subspaces).shape
    torch.Size([20, 5])
    """

    def __init__(
        self,
        shape: Sequence[int],
        rank: int | Sequence[int],
        n_pivots: int,
        *,
        kernel: Callable[..., Tensor] | None = None,
        ridge: float = 1e-3,
    ) -> None:
        sizes, count = basis_sizes(shape, rank), check_int("n_pivots", n_pivots)
        ensure_pivots_fit(count, sum(side * r for side, r in sizes))
        pivots = [random_bases(count, *size) for size in sizes]
        super().__init__(pivots, SumProductKernel() if kernel is None else kernel, ridge)
        self.sizes = sizes

    @property
    def pivots(self) -> ModeSubspaces:
        """The pivots' bases."""
        return self._items(self._stored())

    def forward(self, subspaces: ModeSubspaces) -> Tensor:
        return call_operator(self._centred, checked_bases(subspaces, self.sizes))

    def refresh(self, batches: Iterable[ModeSubspaces]) -> None:
        """Cluster the pivots anew, on a sample of at most 16 items a pivot, and reset the mean.

        The new features are rotated to lie as near the old as they can, so that a classifier
        keeps what it has learnt. With fewer items than pivots, the last pivots stay as they are.
        """
        with refitting(self, batches):
            parts = sample((checked_bases(x, self.sizes) for x in batches), self.n_pivots)
            with trusted(self.rotation):
                self._cluster(parts)
            share_buffers(self)

    def _items(self, parts: Sequence[Tensor]) -> ModeSubspaces:
        return ModeSubspaces(tuple(parts))

    def _copied(self, part: Tensor) -> Tensor:
        """Each column of a basis is made contiguous, as the kernel's products want it."""
        return part.mT.clone(memory_format=torch.contiguous_format).mT

    def extra_repr(self) -> str:
        return f"n_pivots={self.n_pivots}, ridge={self.ridge:g}"


@contextmanager
def trusted(like: Tensor) -> Iterator[None]:
    """PyTorch's backend without autocast or value checks, for arrays that layers have made."""
    with using_backend("pytorch"), ops.scope(like.device), without_checks():
        yield


def ensure_pivots_fit(count: int, size: int) -> None:
    """Refuse `count` pivots of `size` numbers if they and their Gram matrix cannot be held."""
    ensure_room(f"a layer of {count:,} pivots", count * (size + 2 * count), "lower n_pivots")


def random_bases(*shape: int) -> Tensor:
    """Orthonormal (..., d, rank) bases, drawn from PyTorch's generator."""
    return torch.linalg.qr(torch.randn(shape)).Q.contiguous()
