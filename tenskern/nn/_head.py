"""The kernel head: subspaces, uncertainty, kernel and Nyström features, on any encoder."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from torch import Tensor, nn

from tenskern._arrays import Rank
from tenskern._utils import check_choice
from tenskern.grassmann import ModeSubspaces
from tenskern.nn._nystroem import Nystroem
from tenskern.nn._powers import PowerKernel, PowerNystroem
from tenskern.nn._statistics import refitting
from tenskern.nn._subspaces import (
    PENALTIES,
    ModeSubspaceLayer,
    SigmaNet,
    SumProductKernel,
    basis_sizes,
)

Input: TypeAlias = Tensor | Sequence[Tensor] | ModeSubspaces


class KernelHead(nn.Module):
    r"""The kernel head: a classifier's features, from the subspaces of an encoder's tensors.

    .. math:: k(X, Z) \, k(Z, Z)^{-1/2}, \qquad k = \mu \sum_m k_m + (1 - \mu) \prod_m k_m

    It chains `ModeSubspaceLayer`, `SigmaNet`, `SumProductKernel` and `Nystroem`, whose pivots are
    :math:`Z`, and gives (batch, n_pivots). Several modalities, given as a list of tensors, are
    fused in one kernel whose sum and product run over the modes of them all. Every method also
    takes the result of `subspaces`, which saves finding them twice. The features have a length of
    about 1 or less, so a classifier learns faster behind a `torch.nn.LayerNorm`.

    Call `refresh` before training and every few epochs. Without it the first `n_pivots` training
    items become the pivots, and the loss may not fall until they have all been seen. Pivots and
    means are buffers, so they follow ``state_dict`` and ``.to()``.

    Under autocast, or in a half-precision model, the subspaces and the kernel are still computed
    in float32 or better. The setting ``precision="single"`` avoids float64 where that is slow.

    Under `torch.distributed`, `refresh` and every call in training mode pool the data of all
    processes, which keeps their buffers equal. So all must make those calls together, as with
    ``SyncBatchNorm``. The "batch" penalty runs over each process's own part of the batch.

    Under `torch.func`, the pivots and the running mean stay as they are until `refresh`.

    Parameters
    ----------
    shape : sequence of int, or a list of them
        The shape of one tensor, without the batch axis; or a list of shapes, one a modality.
    rank : int or sequence, optional
        One rank for all modes, or one for each. With several modalities: one for all, or a list
        with such an entry for each modality.
    n_pivots : int
        The number of pivots, and of features.
    gamma : float, optional
        In place of a rank: compare this power of each mode's Gram matrix, such as 0.5, and learn
        it from there. The head then has no subspaces and no uncertainty, and its pivots are
        training tensors.
    bandwidth : float, optional
        The :math:`s` of :math:`k_m = \exp(-\|U U^\top - V V^\top\|_F^2 / 2 s^2)`. By default the
        root of the mean rank, at which :math:`k_m` falls to about 1/e between orthogonal subspaces.
        With `gamma`, the default follows the spread of the pivots, and so the encoder's scale.
    combine : str
        "both", with a learned :math:`\mu`; or "sum" or "product" alone.
    uncertainty : bool
        Whether a `SigmaNet` weighs the directions of the subspaces.

    Attributes
    ----------
    nystroem : Nystroem
        It holds the pivots, the kernel as ``nystroem.kernel``, and the learned share of the sum as
        ``nystroem.kernel.mu``. A learned exponent is ``nystroem.kernel.gamma``.

    References
    ----------
    *Subspace Kernel Learning on Tensor Sequences*, Eq. 14-21.

    Examples
    --------
    >>> import torch
    >>> head = KernelHead([(6, 10, 5), (8, 7)], rank=[(3, 3, 2), 4], n_pivots=8)
    >>> skeletons, video = torch.randn(16, 6, 10, 5), torch.randn(16, 8, 7)
    >>> head.refresh([(skeletons, video)])
    >>> head([skeletons, video]).shape, len(head.uncertainty([skeletons, video]))
    (torch.Size([16, 8]), 5)
    """

    def __init__(
        self,
        shape: Sequence[int] | Sequence[Sequence[int]],
        rank: Rank = None,
        n_pivots: int = 180,
        *,
        gamma: float | None = None,
        bandwidth: float | None = None,
        combine: str = "both",
        uncertainty: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(uncertainty, bool):
            raise TypeError(f"uncertainty must be True or False, got {uncertainty!r}")
        if (gamma is None) == (rank is None):
            raise TypeError("give a rank or, in its place, gamma")
        modalities = _modalities(shape, rank)
        self.shapes = [tuple(side for side, _ in sizes) for sizes in modalities]
        self.nystroem: Nystroem | PowerNystroem
        if gamma is not None:
            powers = PowerKernel(self.shapes, gamma, bandwidth, combine)
            self.nystroem = PowerNystroem(powers, n_pivots)
            return
        self.layers = nn.ModuleList(ModeSubspaceLayer([r for _, r in x]) for x in modalities)
        sides, ranks = zip(*(size for sizes in modalities for size in sizes), strict=True)
        kernel = SumProductKernel(
            bandwidth=math.sqrt(sum(ranks) / len(ranks)) if bandwidth is None else bandwidth,
            combine=combine,
            uncertainty=SigmaNet(sides, ranks) if uncertainty else None,
        )
        self.nystroem = Nystroem(sides, ranks, n_pivots, kernel=kernel)

    def forward(self, x: Input) -> Tensor:
        return self.nystroem(self._compared(x))

    def subspaces(self, x: Input) -> ModeSubspaces:
        """The mode subspaces of a batch, one modality after the other."""
        if isinstance(self.nystroem, PowerNystroem):
            raise ValueError("this head has no subspaces; build it with a rank in place of gamma")
        if isinstance(x, ModeSubspaces):
            return x
        found = [layer(each) for layer, each in zip(self.layers, self._tensors(x), strict=True)]
        return ModeSubspaces(tuple(basis for each in found for basis in each.bases))

    def _compared(self, x: Input) -> Any:
        """A batch in the form that `nystroem` takes."""
        return self._tensors(x) if isinstance(self.nystroem, PowerNystroem) else self.subspaces(x)

    def _tensors(self, x: Input) -> list[Tensor]:
        """The checked batch of each modality."""
        tensors: list[Any] = list(x) if isinstance(x, list | tuple) else [x]
        if not all(isinstance(each, Tensor) for each in tensors):
            kinds = ", ".join(type(each).__name__ for each in tensors)
            raise TypeError(f"x must be a torch tensor, or one for each modality; got {kinds}")
        shapes = [tuple(each.shape) for each in tensors]
        if [s[1:] for s in shapes] != self.shapes or any(s[0] != shapes[0][0] for s in shapes):
            raise ValueError(
                f"x has shape {' and '.join(map(str, shapes))}, but the head was built for one "
                f"batch of {' and '.join(map(str, self.shapes))}; the batch axis comes first"
            )
        return tensors

    def uncertainty(self, x: Input) -> tuple[Tensor, ...]:
        """One (batch, rank) tensor a mode, from 0.25 to 2; the kernel trusts low values more."""
        if self._sigma_net is None:
            raise ValueError(
                "this head has no uncertainty, which needs a rank and uncertainty=True"
            )
        return self._sigma_net(self.subspaces(x))

    def penalty(self, x: Input, *, kind: str = "batch") -> Tensor:
        """`SigmaNet.penalty` of a batch, to add to the loss; 0 without uncertainty."""
        check_choice("kind", kind, PENALTIES)
        if self._sigma_net is None:
            return self.nystroem.rotation.new_zeros(())
        return self._sigma_net.penalty(self.subspaces(x), kind=kind)

    def refresh(self, batches: Iterable[Input]) -> None:
        """`Nystroem.refresh`, on batches of the encoder's output."""
        with refitting(self, batches):
            self.nystroem.refresh(map(self._compared, batches))

    @property
    def _sigma_net(self) -> SigmaNet | None:
        return getattr(self.nystroem.kernel, "uncertainty", None)


def _modalities(shape: Any, rank: Rank) -> list[list[tuple[int, int]]]:
    """For each modality, each mode's (size, rank)."""
    shapes, ranks = [shape], [rank]
    if isinstance(shape, Sequence) and shape and isinstance(shape[0], Sequence):
        shapes = list(shape)
        ranks = list(rank) if isinstance(rank, Sequence) else [rank] * len(shape)
    if len(ranks) != len(shapes):
        raise ValueError(
            f"rank has {len(ranks)} entries, but shape lists {len(shapes)} modalities; "
            "give one rank for all, or one entry for each modality"
        )
    modalities = [basis_sizes(*each) for each in zip(shapes, ranks, strict=True)]
    if min(map(len, modalities)) < 2:
        raise ValueError(f"shape is {shape}, but every tensor needs at least two modes")
    return modalities
