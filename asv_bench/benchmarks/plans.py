"""A user's einsums with repeated operands, against the operators and against plain products."""

from functools import partial

from tenskern import algebra, contract, kernels
from tenskern.backend import to_backend

from . import inputs
from .common import PORTABLE, SCALE, activate, scaled, seconds

TARGETS = ["numpy-cpu", "pytorch-cpu", *PORTABLE]
THIRD, OVERLAP = "bni,bnj,bnk->bijk", "adp,bdq,aep,beq->ab"
# The equation, the operator that computes the same, and its input.
OPERATORS = {
    "moment/512x100x24": (THIRD, algebra.moment, inputs.normal, (512, 100, 24)),
    **{
        f"projection/{n}x{d}x{p}": (OVERLAP, kernels.grassmann_kernel, inputs.bases, (n, d, p))
        for n, d, p in [(731, 1024, 3), (500, 200, 6), (1000, 20, 8)]
    },
}
# The equation, a name for each operand, and each name's shape.
EQUATIONS = {
    "moment, no batch": ("ni,nj,nk->ijk", "vvv", {"v": (20000, 40)}),
    "moment, weights": ("bn,bni,bnj,bnk->bijk", "wvvv", {"v": (512, 100, 24), "w": (512, 100)}),
    "moment, order 4": ("bni,bnj,bnk,bnl->bijkl", "vvvv", {"v": (128, 200, 12)}),
    "moment, order 2": ("bni,bnj->bij", "vv", {"v": (64, 1000, 256)}),
    "overlaps of two": (OVERLAP, "UVUV", {"U": (500, 200, 6), "V": (400, 200, 6)}),
    "overlaps, weights": (
        "adp,bdq,aep,beq,ap,bq->ab",
        "UUUUww",
        {"U": (500, 200, 6), "w": (500, 6)},
    ),
    "Gram matrix": ("ad,bd->ab", "xx", {"x": (2000, 500)}),
    "Gram of an unfolding": ("bijk,bilk->bjl", "xx", {"x": (500, 21, 21, 21)}),
}


def _ratio(first, second):
    """The two calls take turns, so that both see the same machine."""
    first(), second()
    times = [[seconds(call, 3, SCALE / 4) for call in (first, second)] for _ in range(3)]
    return min(x for x, _ in times) / min(y for _, y in times)


def _input(make, shape):
    return to_backend(make(scaled(shape[0]), *shape[1:]))


def track_contract_over_operator(target, name):
    """At most 1.3."""
    activate(target)
    subscripts, operator, make, shape = OPERATORS[name]
    x = _input(make, shape)
    operands = [x] * (1 + subscripts.count(","))
    return _ratio(partial(contract, subscripts, *operands), partial(operator, x))


track_contract_over_operator.params = [TARGETS, list(OPERATORS)]
track_contract_over_operator.param_names = ["target", "operator"]
track_contract_over_operator.unit = "times"


def track_gain_from_repeats(target, name):
    """The time with a separate copy for each term, over the time with repeated operands."""
    activate(target)
    subscripts, names, shapes = EQUATIONS[name]
    arrays = {key: _input(inputs.normal, shape) for key, shape in shapes.items()}
    repeated, copies = [arrays[key] for key in names], [1 * arrays[key] for key in names]
    return _ratio(*(partial(contract, subscripts, *x) for x in (copies, repeated)))


track_gain_from_repeats.params = [TARGETS[:2], list(EQUATIONS)]
track_gain_from_repeats.param_names = ["target", "equation"]
track_gain_from_repeats.unit = "times"
