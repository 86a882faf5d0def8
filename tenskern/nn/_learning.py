"""Options that a layer learns, each kept within its valid range."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tenskern._store import Versioned
from tenskern._utils import check_choice

Names = str | Iterable[str]

# Beyond this, float32 would round a value onto the end of its range.
_LARGEST_RAW = 16.0


class Range(NamedTuple):
    """An open interval, and a smooth map onto it from all real numbers."""

    low: float = 0.0
    high: float = math.inf

    def value(self, raw: Tensor) -> Tensor:
        raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
        if self.high == math.inf:
            return self.low + nn.functional.softplus(raw.clamp(min=-2 * _LARGEST_RAW))
        return self.low + (self.high - self.low) * raw.clamp(-_LARGEST_RAW, _LARGEST_RAW).sigmoid()

    def raw(self, value: Tensor) -> Tensor:
        above = value - self.low
        if self.high == math.inf:
            return above + torch.log(-torch.expm1(-above))
        return torch.logit(above / (self.high - self.low))


POSITIVE, SHARE = Range(), Range(0.0, 1.0)


def pooling_ranges(options: Mapping[str, Any]) -> dict[str, Range]:
    """The numbers of `tenskern.epn.pool` that have an effect under these options."""
    ridge = {"ridge": POSITIVE} if options["method"] in ("whiten", "log") else {}
    return {"gamma": _gamma_range(options["function"]), "entry_gamma": POSITIVE} | ridge


def _gamma_range(function: str) -> Range:
    return Range(1.0) if function.startswith("maxexp") else POSITIVE


class LearnsOptions(Versioned, nn.Module):
    """A layer that holds each option that it learns as an unconstrained parameter, ``raw_name``."""

    _ranges: Mapping[str, Range] = {}

    def _learn(self, names: Names, starts: Mapping[str, Any], ranges: Mapping[str, Range]) -> None:
        if not isinstance(names, Iterable):
            raise TypeError(f"learn must name some of {', '.join(ranges)}; got {names!r}")
        names = [names] if isinstance(names, str) else names
        self._ranges = {name: ranges[check_choice("learn", name, ranges)] for name in names}
        for name, interval in self._ranges.items():
            if starts[name] is None:
                raise ValueError(f"to be learnt, {name} needs values to start from; pass {name}=")
            raw = interval.raw(torch.as_tensor(starts[name], dtype=torch.float64, device="cpu"))
            if not raw.isfinite().all():
                raise ValueError(
                    f"to be learnt, {name} must start strictly between {interval.low:g} and "
                    f"{interval.high:g}, got {starts[name]}"
                )
            self.register_parameter(f"raw_{name}", nn.Parameter(torch.tensor(raw.tolist())))

    def _follow_function(self, function: str) -> None:
        """The range of a learnt gamma depends on the function whose parameter it is."""
        if "gamma" in self._ranges:
            self._ranges = {**self._ranges, "gamma": _gamma_range(function)}

    def learned(self) -> dict[str, Tensor]:
        """The present values of the options named in `learn`, with their gradients."""
        return {name: x.value(getattr(self, f"raw_{name}")) for name, x in self._ranges.items()}

    def _shown(self, options: Mapping[str, Any]) -> str:
        learnt = {"learn": tuple(self._ranges)} if self._ranges else {}
        return ", ".join(f"{name}={value!r}" for name, value in {**options, **learnt}.items())
