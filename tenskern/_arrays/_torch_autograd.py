"""PyTorch's hooks for derivatives that the library writes itself."""

from typing import Any

import torch

from tenskern._arrays._numpy import NO_HIGHER_DERIVATIVE
from tenskern._arrays._ops import Array, using_backend

_forward_ad: Any = torch.autograd.forward_ad
_internals: Any = torch._C  # nothing public tells whether a transform is at work
Transform = _internals._functorch.TransformType


def transforms() -> list[Any]:
    """The transforms of `torch.func` that are at work, outermost first."""
    return _internals._functorch.get_interpreter_stack() or []


def is_transformed(*arrays: Array, by_func: bool = True) -> bool:
    """Whether `torch.func` or forward mode is at work, or one of `arrays` is a batched gradient."""
    if _forward_ad._current_level >= 0 or (
        by_func and _internals._are_functorch_transforms_active()
    ):
        return True
    batched = _internals._functorch.is_legacy_batchedtensor
    return any(isinstance(x, torch.Tensor) and batched(x) for x in arrays)


class WithDerivative(torch.autograd.Function):
    """Takes (value, x, forward rule, backward rule, primitives) and returns the value."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Array, x: Array, forward: Any, backward: Any, library: Any) -> Array:
        return value + x.new_zeros((), dtype=value.dtype)  # under vmap, batched whenever x is

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        _, x, ctx.forward_rule, ctx.backward_rule, ctx.library = inputs
        ctx.save_for_backward(output, x)
        ctx.save_for_forward(output, x)

    @staticmethod
    def backward(ctx: Any, *gradient: Array) -> tuple[Array, ...]:
        output, x = ctx.saved_tensors
        with using_backend("pytorch"), ctx.library.scope(x.device):
            return None, ctx.backward_rule(*gradient, output, x), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> Array:
        # PyTorch turns forward mode off here, which would silently drop an outer level's terms.
        with _forward_ad._set_fwd_grad_enabled(True):
            output, x = (_forward_ad.unpack_dual(y).primal for y in ctx.saved_tensors)
            return ctx.forward_rule(tangents[1], output, x)


class WithBackward(torch.autograd.Function):
    """Takes ((backward, formula, number of inputs, primitives), *inputs, value, *saved)."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rules: Any, *tensors: Array) -> Array:
        return tensors[rules[2]].detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.rules, *tensors = inputs
        ctx.save_for_backward(*tensors[: ctx.rules[2]], *tensors[ctx.rules[2] + 1 :])

    @staticmethod
    def backward(ctx: Any, *gradient: Array) -> tuple[Array, ...]:
        (backward, formula, count, library), tensors = ctx.rules, ctx.saved_tensors
        inputs, saved, again = tensors[:count], tensors[count:], torch.is_grad_enabled()
        with using_backend("pytorch"), library.scope(gradient[0].device):
            if formula is not None and (again or backward is None or is_transformed(*gradient)):
                gradients = _through(formula, inputs, gradient[0], again)
            else:
                with torch.no_grad():
                    gradients = backward(*gradient, *saved)
                if again:
                    gradients = [_Last.apply(g, *inputs, *gradient) for g in gradients]  # type: ignore[no-untyped-call]
        return None, *gradients, None, *(None for _ in saved)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> Array:
        raise RuntimeError(NO_HIGHER_DERIVATIVE)


def _through(formula: Any, inputs: Any, gradient: Array, again: bool) -> list[Array]:
    """The gradients that autograd finds in `formula`; with `again`, differentiable ones."""
    with torch.enable_grad():
        # Fresh views keep apart inputs of which one was computed from another.
        inputs = [x.view_as(x) for x in inputs]
        wanted = [x for x in inputs if x.requires_grad]
        options: Any = {"create_graph": again, "allow_unused": True}
        found = iter(torch.autograd.grad(formula(*inputs), wanted, gradient, **options))
    return [next(found) if x.requires_grad else None for x in inputs]


class Unmapped(torch.autograd.Function):
    """Takes (x, function), and shows the function the axes of `vmap` as part of x's first."""

    @staticmethod
    def forward(x: Array, function: Any) -> tuple[Array, ...]:
        return tuple(function(x))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, axes: Any, x: Array, function: Any) -> tuple[Any, int]:
        x = x.movedim(axes[0], 0)
        results = Unmapped.apply(x.flatten(0, 1), function)  # type: ignore[no-untyped-call]
        return tuple(y.unflatten(0, x.shape[:2]) for y in results), 0


class _Last(torch.autograd.Function):
    """Makes a further derivative an error, where autograd would silently drop terms."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Array, *sources: Array) -> Array:
        return gradient.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradient: Array) -> None:
        raise RuntimeError(NO_HIGHER_DERIVATIVE)
