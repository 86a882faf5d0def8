"""Higher-order pooling as a layer."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tenskern._arrays import using_backend
from tenskern._engine import without_checks
from tenskern._utils import check_int
from tenskern.epn import pool
from tenskern.epn._internal import RIDGE, Pooling
from tenskern.nn._learning import Names, pooling_ranges
from tenskern.nn._recording import WHITEN, RecordsOptions
from tenskern.nn._room import checked_width, ensure_room

Result = TypeVar("Result")


class HigherOrderPooling(RecordsOptions):
    r"""Pools a feature map or a token sequence into its packed, power-normalised moment.

    It takes the place of global average pooling. The vectors :math:`v_i` at a sample's n positions
    give the distinct entries of

    .. math:: \frac{1}{n} \sum_i v_i^{\otimes r} ,

    after its spectrum is flattened. Its ``state_dict`` records the options from `normalize` to
    `centre`, with `gamma` and `order`, and loading it restores them.

    The output has the input's dtype, but under float16 autocast it is float32, since powers can
    exceed that range. Only the reduction runs in half precision. Input that is not finite is an
    error; under autocast it gives NaN for that sample, so that a loss scaler skips the step.

    Parameters
    ----------
    in_features : int
        The channels of the input.
    gamma : float
        The exponent of the spectrum; 1 leaves it as it is.
    order : int
        :math:`r`: 2 pools d channels into d(d+1)/2 values, 3 into d(d+1)(d+2)/6.
    n_components : int, optional
        If given, a learned linear map without bias, `reduction`, first brings the channels down
        to this many.
    channel_axis : int, optional
        Where the channels are; all other axes but the first are pooled. By default, input of three
        axes is (batch, tokens, channels), and input of more is (batch, channels, height, ...).
        Pass 1 for the output of ``Conv1d``, or -1 for maps with the channels last.
    normalize : bool
        Scale each output to unit length. Its entries are then small, so a linear layer after it
        learns more slowly.
    method : str
        How the spectrum is flattened: "whiten", which whitens the vectors by their second moment
        first; the papers' "tepn", "sepn" or "sepn-cut"; or, at order 2, the matrix "log".
    function : str
        "power", or for tEPN and sEPN one of "maxexp", "maxexp-kappa", "sigme" and "asinhe", whose
        parameter `gamma` then is. With those the default method is "tepn".
    entry_gamma : float
        A signed power for each entry, taken last; 1 leaves them alone.
    weighted : bool
        Weight each distinct entry by how often it occurs, so that dot products are the tensors'.
    ridge : float
        For "whiten" and "log", the share of the second moment's trace added to its diagonal.
    centre : bool
        Subtract each sample's mean vector first. At order 2 that pools the covariance.
    learn : str or list of str
        Which of "gamma", "entry_gamma" and "ridge" to train, from the values given. They stay in
        their valid range, and `learned` returns them. Each is held as an unconstrained parameter,
        such as ``raw_gamma``, which weight decay pulls towards an arbitrary value.

    Attributes
    ----------
    out_features
        The length of one output.

    Examples
    --------
    >>> layer = HigherOrderPooling(64, order=2, n_components=16)
    >>> layer.out_features, layer(torch.randn(8, 64, 7, 7)).shape
    (136, torch.Size([8, 136]))
    >>> padding = torch.arange(20) >= torch.tensor([[20], [13]])
    >>> layer(torch.randn(2, 20, 64), padding).shape
    torch.Size([2, 136])
    >>> list(HigherOrderPooling(16, learn="gamma").learned())
    ['gamma']

    See Also
    --------
    tenskern.epn.pool : The same as a function, with each method's formula.
    tenskern.kernels.pooling_kernel : Whitened pooling's kernel, at any number of channels.
    """

    def __init__(
        self,
        in_features: int,
        gamma: float = 0.5,
        *,
        order: int = 3,
        n_components: int | None = None,
        channel_axis: int | None = None,
        normalize: bool = False,
        method: str = WHITEN,
        function: str = "power",
        entry_gamma: float = 1.0,
        weighted: bool = True,
        ridge: float = RIDGE,
        centre: bool = False,
        learn: Names = (),
    ) -> None:
        super().__init__()
        self.in_features = check_int("in_features", in_features)
        self.reduction: nn.Linear | None = None
        if n_components is not None:
            side = check_int("n_components", n_components)
            ensure_room("the reduction", self.in_features * side, "lower n_components")
            self.reduction = nn.Linear(self.in_features, side, bias=False)
        if channel_axis is not None and check_int("channel_axis", channel_axis, least=-64) == 0:
            raise ValueError("channel_axis is 0, which is the batch's; pass 1, or -1 for the last")
        self.channel_axis, self.normalize = channel_axis, normalize
        self.options = {
            "gamma": gamma,
            "order": order,
            "method": self._resolve_method(method, function),
            "function": function,
            "entry_gamma": entry_gamma,
            "weighted": weighted,
            "ridge": ridge,
            "centre": centre,
        }
        self.out_features = self._width(self.options)
        self._learn(learn, self.options, pooling_ranges(self.options))

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """(batch, `out_features`) from feature maps or tokens.

        `padding_mask` has x's shape without the channels, and is True at the positions to leave
        out, as in `torch.nn.TransformerEncoder`. Their values, even NaN, have no effect and get no
        gradient. A sample that is all padding gives zeros. For a mask that is 1 at the real
        tokens, pass ``mask == 0``.
        """
        x, weights = self._channels_last(x), None
        if padding_mask is not None:
            padding = _checked_mask(padding_mask, x)
            x = x.masked_fill(padding[..., None], 0)
            weights = (~padding).flatten(1)
            weights = weights | ~weights.any(1, keepdim=True)
        x = x.flatten(1, -2)
        if self.reduction is not None:
            x = self.reduction(x)
        dtype = x.dtype
        if dtype == torch.float16:  # powers can pass its range, so autocast widens its own too
            dtype = torch.float32 if torch.is_autocast_enabled(x.device.type) else dtype
            x = x.to(torch.float32 if self.normalize else dtype)
        shares = None if weights is None else weights.to(x.dtype)
        options = self.options | self.learned()
        pooled = nan_unless_finite(call_operator(pool, x, weights=shares, **options), x)
        if type(x.shape[0]) is int and not x.shape[0]:  # every parameter still needs a gradient
            pooled = pooled + sum(value.sum() for value in self.learned().values())
        return unit_rows(pooled).to(dtype) if self.normalize else pooled

    def extra_repr(self) -> str:
        sizes = {"in_features": self.in_features, "out_features": self.out_features}
        return self._shown(sizes | {key: self.options[key] for key in ("gamma", "order", "method")})

    def _width(self, options: Mapping[str, Any]) -> int:
        side = self.in_features if self.reduction is None else self.reduction.out_features
        width = Pooling.checked(**options).size(side)
        cure = "pass n_components to pool fewer channels, or lower the order"
        return checked_width(width, f"order {options['order']} of {side:,} channels", cure)

    def _channels_last(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be a torch.Tensor, got {type(x).__name__}")
        axis = self.channel_axis or (-1 if x.ndim == 3 else 1)
        if x.ndim < 3 or abs(axis) >= x.ndim:
            raise ValueError(
                f"x has shape {tuple(x.shape)}; it needs a batch axis, channels on axis {axis} "
                "and at least one axis to pool over"
            )
        if x.shape[axis] != self.in_features:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, with {x.shape[axis]} channels on axis {axis}, but "
                f"in_features is {self.in_features}; pass channel_axis= if they lie elsewhere"
            )
        return x.movedim(axis, -1)


def call_operator(operator: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call it on PyTorch's backend. Under autocast, values that are not finite pass through it."""
    with using_backend("pytorch"), without_checks() if _autocasting() else nullcontext():
        return operator(*arguments, **options)


def nan_unless_finite(result: Tensor, *inputs: Tensor | Sequence[Tensor]) -> Tensor:
    """Under autocast, NaN for each sample that overflowed earlier, for a loss scaler to see."""
    for x in inputs if _autocasting() else ():
        if isinstance(x, Tensor):
            finite = x.isfinite().flatten(1).all(1)
        else:
            finite = torch.stack([torch.as_tensor(y).isfinite().all().to(result.device) for y in x])
        nan_or_zero = torch.where(finite, 0.0, torch.nan).to(result.dtype)
        result = result + nan_or_zero.reshape(-1, *(1,) * (result.ndim - 1))
    return result


def _autocasting() -> bool:
    return torch._C._is_any_autocast_enabled()


def unit_rows(x: Tensor) -> Tensor:
    """Each row over its length, at any scale. A row of zeros stays, with a finite gradient."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    peak = wide.detach().abs().amax(1, keepdim=True)
    wide = wide / peak.masked_fill(peak == 0, 1)
    return (wide / wide.norm(dim=1, keepdim=True).masked_fill(peak == 0, 1)).to(x.dtype)


def _checked_mask(mask: Tensor, x: Tensor) -> Tensor:
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        raise TypeError(
            "padding_mask must be a tensor of bools, True at the padding, got "
            f"{getattr(mask, 'dtype', type(mask).__name__)}; for a mask that is 1 at the real "
            "tokens, pass mask == 0"
        )
    if mask.shape != x.shape[:-1]:
        raise ValueError(
            f"padding_mask has shape {tuple(mask.shape)}, but x needs {tuple(x.shape[:-1])}: its "
            "own shape without the channels"
        )
    return mask.to(x.device)
