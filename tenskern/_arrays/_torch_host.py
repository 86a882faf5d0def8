"""A whole call as one step of `torch.vmap` or `torch.compile`, which NumPy runs on a CPU.

Neither step has a derivative: a call that may be asked for one traces its formula instead.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
import torch

from tenskern._arrays._numpy import IN_GRAPH, ON_HOST, HostJob
from tenskern._arrays._ops import Array

_internals: Any = torch._C  # nothing public lists the transforms at work
_forward_ad: Any = torch.autograd.forward_ad


class _Declined(Exception):
    """The samples, once unwrapped, turn out to be work for the formula."""


def _decline() -> NoReturn:
    raise _Declined


def mapped(job: HostJob, arrays: Sequence[Array]) -> Sequence[Array] | None:
    """The job's results if every transform at work is a `vmap`, and no gradient is needed."""
    functorch = _internals._functorch
    kinds = {x.key() for x in functorch.get_interpreter_stack() or ()}
    if kinds != {functorch.TransformType.Vmap} or _forward_ad._current_level >= 0:
        return None
    if not _internals._len_torch_dispatch_stack():
        with suppress(_Declined):
            return _Mapped.apply(job, 0, torch.is_grad_enabled(), *arrays)  # type: ignore[no-untyped-call]
    return None


class _Mapped(torch.autograd.Function):
    """Takes (job, depth, whether gradients are on, *arrays). Each `vmap` adds a leading axis."""

    @staticmethod
    def forward(job: HostJob, depth: int, learning: bool, *arrays: Array) -> tuple[Array, ...]:
        plain = all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in arrays)
        if not plain or (learning and any(x.requires_grad for x in arrays)):
            _decline()
        if not job.repays([tuple(x.shape) for x in arrays], depth):
            _decline()
        results = job.run([x.numpy(force=True) for x in arrays], depth, _decline)
        return tuple(torch.from_numpy(np.require(x, requirements=["C", "W"])) for x in results)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Any, job: HostJob, depth: int, learning: bool, *arrays: Array) -> Any:
        leading = [
            x[None] if axis is None else x.movedim(axis, 0)
            for x, axis in zip(arrays, axes[3:], strict=True)
        ]
        results = _Mapped.apply(job, depth + 1, learning, *leading)  # type: ignore[no-untyped-call]
        return results, (0,) * len(results)


def compiled(job: HostJob, arrays: Sequence[Array]) -> Sequence[Array] | None:
    """The job's results as one node of a compiler's graph."""
    if not job.repays([tuple(x.shape) for x in arrays], 0) or (text := job.text()) is None:
        return None
    # The formula gives the shapes and raises the errors; the compiler then drops its unused steps.
    like = [torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in job.formula(*arrays)]
    return torch.ops.tenskern.call(text, list(arrays), like)


def _run(text: str, arrays: Sequence[Array], like: Sequence[Array]) -> list[Array]:
    results = [torch.empty_like(x) for x in like]
    targets = [x.numpy() for x in results]
    job = text, [x.numpy(force=True) for x in arrays], [(x.shape, x.dtype) for x in targets]
    for target, x in zip(targets, IN_GRAPH[ON_HOST](job), strict=True):
        target[...] = x.reshape(target.shape)
    return results


_library: Any = torch.library.Library("tenskern", "DEF")  # type: ignore[no-untyped-call]
_library.define("call(str job, Tensor[] arrays, Tensor[] like) -> Tensor[]")
_library.impl("call", _run, "CPU")
_library.impl("call", lambda job, arrays, like: [torch.empty_like(x) for x in like], "Meta")
