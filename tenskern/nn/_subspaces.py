"""Mode subspaces, their uncertainty, and the kernel between them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tenskern._arrays import Rank, primitives
from tenskern._engine import check_ranks
from tenskern._utils import check_choice, check_int, check_number, check_positive
from tenskern.grassmann import ModeSubspaces, mode_subspaces
from tenskern.kernels import sum_product_kernel
from tenskern.nn._learning import POSITIVE, LearnsOptions, Names
from tenskern.nn._pooling import call_operator
from tenskern.nn._room import ensure_room
from tenskern.nn._statistics import widened

COMBINATIONS = ("sum", "product", "both")
PENALTIES = ("batch", "likelihood")


class ModeSubspaceLayer(nn.Module):
    r"""A layer that finds the subspace of every mode of each tensor in a batch.

    .. math:: \arg\min_{U_m^\top U_m = I} \| X_{(m)} - U_m U_m^\top X_{(m)} \|_F

    It maps (batch, d_0, ..., d_r-1) to `ModeSubspaces` with one (batch, d_m, rank_m) array a mode,
    in float32 or wider: the leading left singular vectors of that unfolding. Columns beyond a
    tensor's numerical rank are zero, and gradients are finite at repeated singular values.

    Parameters
    ----------
    rank : int or sequence of int
        One rank for all modes, or one for each.

    See Also
    --------
    tenskern.grassmann.mode_subspaces : The same as a function.

    Examples
    --------
    >>> subspaces = ModeSubspaceLayer((2, 3))(torch.randn(10, 4, 6))
    >>> [tuple(basis.shape) for basis in subspaces.bases]
    [(10, 4, 2), (10, 6, 3)]
    """

    def __init__(self, rank: int | Sequence[int]) -> None:
        super().__init__()
        self.rank = (
            tuple(check_int("rank", r) for r in rank)
            if isinstance(rank, Sequence)
            else check_int("rank", rank)
        )

    def forward(self, x: Tensor) -> ModeSubspaces:
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be a torch tensor, got {type(x).__name__}")
        if x.ndim < 3:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but must be (batch, *shape) with at least two "
                "modes; pass a single matrix as x[None]"
            )
        options = {"order": x.ndim - 1, "deficient": "zero"}
        found: Any = call_operator(mode_subspaces, widened(x), self.rank, **options)
        return found

    def extra_repr(self) -> str:
        return f"rank={self.rank}"


class SigmaNet(nn.Module):
    r"""The multi-mode SigmaNet: a learned uncertainty for each direction of each mode subspace.

    .. math:: \sigma_k = 0.25 + 1.75 \operatorname{sigmoid}(g_k \|W_k^\top U\|_F^2 + b_k)

    Each mode has its own gains :math:`g`, biases :math:`b` and thin matrices :math:`W_k`: a linear
    layer of low rank on the projector :math:`U U^\top`, which is never formed. It maps
    `ModeSubspaces` to one (batch, rank_m) tensor a mode, and starts near 1.

    Parameters
    ----------
    shape : sequence of int
        The sizes of the tensors' modes.
    rank : int or sequence of int
        One rank for all modes, or one for each.
    width : int
        The columns of each :math:`W_k`.

    References
    ----------
    *Subspace Kernel Learning on Tensor Sequences*, Sec. 4.3.

    Examples
    --------
    >>> subspaces = ModeSubspaceLayer(2)(torch.randn(10, 4, 6))
    >>> [tuple(sigma.shape) for sigma in SigmaNet((4, 6), 2)(subspaces)]
    [(10, 2), (10, 2)]
    """

    def __init__(self, shape: Sequence[int], rank: int | Sequence[int], *, width: int = 4) -> None:
        super().__init__()
        self.sizes = basis_sizes(shape, rank)
        width = check_int("width", width)
        weights = width * sum(side * r for side, r in self.sizes)
        ensure_room(f"a SigmaNet of width {width:,}", weights, "lower width")
        self.branches = nn.ModuleList(_Branch(side, r, width) for side, r in self.sizes)

    def forward(self, subspaces: ModeSubspaces) -> tuple[Tensor, ...]:
        bases = checked_bases(subspaces, self.sizes)
        with primitives("pytorch").scope(bases[0].device):  # without autocast
            return tuple(branch(basis) for branch, basis in zip(self.branches, bases, strict=True))

    def penalty(self, subspaces: ModeSubspaces, *, kind: str = "batch") -> Tensor:
        """The loss's uncertainty term: a sum over modes and directions, averaged over the batch.

        Parameters
        ----------
        subspaces
            Those of a batch.
        kind
            "batch" is the paper's Eq. 22, ``log((sigma_i + 1) / (sum_j sigma_j + 1))`` with j
            running over the batch, which raises sigma. "likelihood" is its Appendix B's
            ``log sigma``, which lowers it.
        """
        check_choice("kind", kind, PENALTIES)
        sigma = torch.cat(self(subspaces), 1)
        terms = sigma.log() if kind == "likelihood" else sigma.log1p() - sigma.sum(0).log1p()
        return terms.sum(1).mean()


class _Branch(nn.Module):
    def __init__(self, side: int, rank: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(rank, width, side) / math.sqrt(rank * width))
        self.gain = nn.Parameter(torch.full((rank,), 0.1))
        self.bias = nn.Parameter(torch.full((rank,), math.log(0.75) - 0.1))  # sigma = 1

    def forward(self, bases: Tensor) -> Tensor:
        bases = widened(bases)
        images = bases.mT @ self.weight.to(bases.dtype).flatten(0, 1).T
        energy = images.square().sum(1).view(bases.shape[0], *self.weight.shape[:2]).sum(2)
        return 0.25 + 1.75 * torch.sigmoid(self.gain * energy + self.bias)


class SumProductKernel(LearnsOptions):
    r"""The sum-product kernel between `ModeSubspaces`, as a layer that learns its parameters.

    .. math:: k = \mu \sum_m w_m k_m + (1 - \mu) \prod_m k_m^{w_m}, \qquad
        k_m = \exp\Big(-\frac{\lVert U_m U_m^\top - V_m V_m^\top \rVert_F^2}{2 s_m^2}\Big)

    Call it as ``kernel(X, Y=None)`` for the (n, m) Gram matrix. The attribute `mu` is a sigmoid,
    and so stays between 0 and 1.

    Parameters
    ----------
    bandwidth : float or list of float
        :math:`s`: one for all modes, or one for each.
    mu : float
        The share of the sum at the start.
    combine : {"both", "sum", "product"}
        "sum" or "product" alone fixes mu at 1 or 0.
    uncertainty : SigmaNet, optional
        The columns of both sides' bases are divided by the root of its output.
    mode_weights : list of float, optional
        :math:`w`, one for each mode; 1 by default.
    learn : str or list of str
        Which of "bandwidth" and "mode_weights" to train too, from the values given. They stay
        positive, and `learned` returns them.

    Examples
    --------
    >>> subspaces = ModeSubspaceLayer(2)(torch.randn(3, 4, 5, 6))
    >>> SumProductKernel()(subspaces).diagonal().round(decimals=4).tolist()
    [2.0, 2.0, 2.0]
    >>> SumProductKernel(bandwidth=[1, 1, 2], learn="bandwidth").learned()["bandwidth"].shape
    torch.Size([3])

    See Also
    --------
    tenskern.kernels.sum_product_kernel : The same as a function, on any backend.
    """

    def __init__(
        self,
        *,
        bandwidth: float | Sequence[float] = 1.0,
        mu: float = 0.5,
        combine: str = "both",
        uncertainty: SigmaNet | None = None,
        mode_weights: Sequence[float] | None = None,
        learn: Names = (),
    ) -> None:
        super().__init__()
        self.bandwidth = _each(check_positive, "bandwidth", bandwidth)
        self.mode_weights: float | list[float] | None = None
        if mode_weights is not None:
            self.mode_weights = _each(partial(check_number, least=0), "mode_weights", mode_weights)
        self.combine = check_choice("combine", combine, COMBINATIONS)
        if not 0 < check_number("mu", mu) < 1:
            raise ValueError(
                f"mu must start strictly between 0 and 1, got {mu}; to fix it at 1 or 0, pass "
                'combine="sum" or combine="product"'
            )
        if uncertainty is not None and not callable(uncertainty):
            raise TypeError(f"uncertainty must be a SigmaNet or None, got {uncertainty!r}")
        self.uncertainty = uncertainty
        if combine == "both":
            self.logit = nn.Parameter(torch.tensor(math.log(mu / (1 - mu))))
        starts = self._options()
        self._learn(learn, starts, dict.fromkeys(starts, POSITIVE))

    @property
    def mu(self) -> Tensor | float:
        """The share of the sum."""
        return self.logit.sigmoid() if self.combine == "both" else float(self.combine == "sum")

    def forward(self, X: ModeSubspaces, Y: ModeSubspaces | None = None) -> Tensor:
        sigmas = [
            None if side is None or self.uncertainty is None else self.uncertainty(side)
            for side in (X, Y)
        ]
        weights = dict(zip(("uncertainty", "uncertainty_y"), sigmas, strict=True))
        options = self._options() | self.learned()
        return call_operator(sum_product_kernel, X, Y, mu=self.mu, **options, **weights)

    def extra_repr(self) -> str:
        return self._shown(self._options() | {"combine": self.combine})

    def _options(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth, "mode_weights": self.mode_weights}


def _each(check: Callable[[str, Any], float], name: str, value: Any) -> float | list[float]:
    """One checked number, or a list of them."""
    several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return [check(name, x) for x in value] if several else check(name, value)


def basis_sizes(shape: Any, rank: Rank) -> list[tuple[int, int]]:
    """Each mode's (size, rank), checked."""
    if not isinstance(shape, Sequence) or not shape:
        raise TypeError(f"shape must list the sizes of the tensors' modes, got {shape!r}")
    sides = tuple(check_int("each size in shape", side) for side in shape)
    return list(zip(sides, check_ranks(rank, sides), strict=True))


def checked_bases(subspaces: Any, sizes: list[tuple[int, int]]) -> Sequence[Tensor]:
    """The bases of a batch of `ModeSubspaces`, if they are of these sizes."""
    if not isinstance(subspaces, ModeSubspaces):
        raise TypeError(
            f"the input must be ModeSubspaces, got {type(subspaces).__name__}; "
            "put a ModeSubspaceLayer first"
        )
    shapes = [tuple(basis.shape) for basis in subspaces.bases]
    if [shape[1:] for shape in shapes] != sizes:
        raise ValueError(
            f"the subspaces have bases of shapes {shapes}, but the layer was built for a batch "
            f"of {sizes}; give it the shape and rank of its input"
        )
    return subspaces.bases
