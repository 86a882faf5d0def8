"""A whole call as one step of PyTorch's transforms and compiler, which runs eagerly on a CPU.

NumPy computes its results. Its gradient is a second such step, which keeps nothing from the first
but the input, and repeats the call under autograd. Every other derivative is the formula's.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from tenskern._arrays._numpy import ALIGNMENT, IN_GRAPH, ON_HOST, HostJob
from tenskern._arrays._ops import Array
from tenskern._arrays._torch_autograd import Transform, is_transformed, transforms


class _Declined(Exception):
    """The samples, once unwrapped, turn out to be work for the formula."""


def _decline() -> NoReturn:
    raise _Declined


@dataclass(frozen=True)
class Step:
    """A job on arrays that lead with `depth` axes, one for each `vmap`.

    With `wanted`, which has a flag for each input, it takes the inputs and then the gradients of
    the results, and gives the gradients of the flagged inputs.
    """

    job: HostJob
    depth: int = 0
    wanted: tuple[bool, ...] = ()

    def eager(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """The results by an eager call, unless the transforms at work need the formula."""
        kinds = [x.key() for x in transforms()]
        if [x for x in kinds if x != Transform.Vmap] not in ([], [Transform.Grad]):
            return None
        if not is_transformed(*arrays, by_func=False):
            with suppress(_Declined):
                return _Eager.apply(self, *arrays)  # type: ignore[no-untyped-call]
        return None

    def formula(self, *arrays: Array, whole: bool = False) -> Sequence[Array]:
        if self.wanted:
            inputs, gradients = arrays[: len(self.wanted)], arrays[len(self.wanted) :]
            return _pulled(replace(self, wanted=()).formula, inputs, self.wanted, gradients)
        if not self.depth:
            return self.job.formula(*arrays, whole=whole)
        axes = [None if type(x.shape[0]) is int and x.shape[0] == 1 else 0 for x in arrays]
        given = [x if axis == 0 else x[0] for x, axis in zip(arrays, axes, strict=True)]
        sample = partial(replace(self, depth=self.depth - 1).formula, whole=whole)
        if 0 not in axes:
            return [x[None] for x in sample(*given)]
        return torch.vmap(sample, tuple(axes))(*given)


class _Eager(torch.autograd.Function):
    """Takes (step, *arrays)."""

    @staticmethod
    def forward(step: Step, *arrays: Array) -> tuple[Array, ...]:
        job, depth, wanted = step.job, step.depth, step.wanted
        if not job.repays([tuple(x.shape) for x in arrays[: len(wanted) or None]], depth):
            _decline()
        if torch.compiler.is_compiling():
            return _in_graph(step, arrays)
        if not are_plain(*arrays):
            _decline()
        results = job.run([x.numpy(force=True) for x in arrays], depth, _decline, wanted)
        return tuple(torch.from_numpy(np.require(x, requirements=["C", "W"])) for x in results)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.step, *arrays = inputs
        ctx.save_for_backward(*arrays)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        step, inputs, wanted = ctx.step, ctx.saved_tensors, tuple(ctx.needs_input_grad[1:])
        found = None if step.wanted else replace(step, wanted=wanted).eager([*inputs, *gradients])
        each = iter(found or _pulled(step.formula, inputs, wanted, gradients))
        return None, *(next(each) if flag else None for flag in wanted)

    @staticmethod
    def vmap(info: Any, axes: Any, step: Step, *arrays: Array) -> Any:
        leading = [
            x[None] if axis is None else x.movedim(axis, 0)
            for x, axis in zip(arrays, axes[1:], strict=True)
        ]
        for i, x in enumerate(leading if step.wanted else ()):
            if i >= len(step.wanted) or step.wanted[i]:  # each sample has a gradient of its own
                leading[i] = x.expand(info.batch_size, *x.shape[1:])
        results = _Eager.apply(replace(step, depth=step.depth + 1), *leading)  # type: ignore[no-untyped-call]
        return results, (0,) * len(results)


def are_plain(*arrays: Array) -> bool:
    """Whether no subclass or mode would miss the operations on these tensors."""
    internals: Any = torch._C
    plain = all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in arrays)
    return plain and not internals._len_torch_dispatch_stack()


def _pulled(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Array],
    wanted: Sequence[bool],
    gradients: Sequence[Array],
) -> Sequence[Array]:
    """The gradients of the `wanted` inputs, in operations that every transform can follow."""

    def of_wanted(*chosen: Array) -> list[Array]:
        given = iter(chosen)
        results = function(*(next(given) if w else x for x, w in zip(inputs, wanted, strict=True)))
        return [x for x in results if x.is_floating_point()]

    pull = torch.func.vjp(of_wanted, *(x for x, w in zip(inputs, wanted, strict=True) if w))[1]
    return pull([x for x in gradients if x.is_floating_point()])


def eager_gradients(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Array],
    wanted: Sequence[bool],
    gradients: Sequence[Array],
) -> list[Array]:
    """As `_pulled`, by plain autograd, so that the call can look at values and take its routes."""
    leaves = [x.requires_grad_() for x, flag in zip(inputs, wanted, strict=True) if flag]
    pairs = [x for x in zip(function(*inputs), gradients, strict=True) if x[0].requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in leaves]
    results, seeds = [x for x, _ in pairs], [seed.reshape(x.shape) for x, seed in pairs]
    return [*torch.autograd.grad(results, leaves, seeds, materialize_grads=True)]


def outside_transforms(function: Callable[[], Any]) -> Any:
    """``function()`` in a new thread, to which none of this thread's modes of autograd apply."""
    with ThreadPoolExecutor(1, thread_name_prefix="tenskern") as thread:
        return thread.submit(function).result()


def _in_graph(step: Step, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """The step's results as one node of a compiler's graph."""
    if (text := step.job.text()) is None:
        _decline()
    # The formula gives the shapes and raises the errors; the compiler then drops its unused steps.
    flagged = [x for x, flag in zip(arrays, step.wanted, strict=False) if flag]
    results = flagged or step.formula(*arrays, whole=True)
    like = [torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in results]
    return tuple(torch.ops.tenskern.call(text, step.depth, [*step.wanted], [*arrays], like))


def _run(
    text: str, depth: int, wanted: list[bool], arrays: Sequence[Array], like: Sequence[Array]
) -> list[Array]:
    layouts = [(tuple(x.shape), x.numpy().dtype) for x in like]
    views = [x.numpy(force=True) for x in arrays]
    found = IN_GRAPH[ON_HOST](text).run(views, depth, lambda: layouts, tuple(wanted))
    results = []
    for x, target in zip(found, like, strict=True):
        result = torch.from_numpy(np.require(x, requirements=["C", "W"])).view(target.shape)
        alike = (result.dtype, result.stride()) == (target.dtype, target.stride())
        aligned = result.data_ptr() % ALIGNMENT == 0
        results.append(result if alike and aligned else torch.empty_like(target).copy_(result))
    return results


_library: Any = torch.library.Library("tenskern", "DEF")  # type: ignore[no-untyped-call]
_library.define(
    "call(str job, int depth, bool[] wanted, Tensor[] arrays, Tensor[] like) -> Tensor[]"
)
_library.impl("call", _run, "CPU")
_library.impl("call", lambda *arguments: [torch.empty_like(x) for x in arguments[-1]], "Meta")
