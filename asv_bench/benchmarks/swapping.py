"""What changing the backend, or wrapping a call in a transform, costs over eager NumPy."""

from functools import partial

import numpy as np

from tenskern import descriptors, epn, grassmann, kernels, learn
from tenskern.backend import to_backend

from . import Skip, inputs, memory
from .common import SCALE, activate, scaled, seconds

# The call, what makes a count of its items, and that count.
CALLS = {
    "sum-product kernel, 400 of 16 x 25 x 30": (
        partial(kernels.sum_product_kernel, rank=4),
        lambda count: inputs.normal(count, 16, 25, 30),
        400,
    ),
    "geodesic distances, 300 of 20 x 8": (
        grassmann.pairwise_distances,
        lambda count: inputs.bases(count, 20, 8),
        300,
    ),
    "tEPN pooling, 600 of 49 x 21": (
        partial(epn.pool, gamma=0.5),
        lambda count: inputs.normal(count, 49, 21),
        600,
    ),
    "SCK, 557 sequences": (descriptors.sck, inputs.msr_sized, 557),
}
# The steps, what makes a count of their items, and that count.
PIPELINES = {
    "subspaces and an SVM, 400 tensors": (
        [learn.TensorSubspaces(rank=4), learn.KernelSVC("sum-product")],
        lambda count: inputs.normal(count, 16, 25, 30),
        400,
    ),
    "SCK and a ridge, 100 sequences": (
        [learn.SCK(), learn.DescriptorScaler(), learn.OutOfCoreRidgeClassifier()],
        inputs.msr_sized,
        100,
    ),
}
ROUTES = ["pytorch", "pytorch, NumPy input", "torch.vmap", "torch.compile", "jax", "jax.jit"]
GRADIENTS = [
    "torch.func.grad",
    "torch.vmap of grad",
    "torch.compile",
    "jax.jit of grad",
    "jax.jit of vmap of grad",
]


def _target(route):
    return "jax-cpu" if "jax" in route else "pytorch-cpu"


def setup(route, name):
    if SCALE < 1 and ("jax" in route or "compile" in route):
        raise Skip("a dry run has no time for JAX or a compiler")
    activate(_target(route))


def _moved(data):
    return [to_backend(x) for x in data] if isinstance(data, list) else to_backend(data)


def _by_route(route, call, data):
    """The route's target, now active, and a function that makes the call and waits for it."""
    activate(target := _target(route))
    x = data if "NumPy" in route else _moved(data)
    if "jax" in route:
        import jax

        call = jax.jit(call) if route == "jax.jit" else call
        return target, lambda: call(x).block_until_ready()
    import torch

    if route == "torch.vmap" and isinstance(x, list):
        return target, partial(torch.vmap(call), [item[None] for item in x])
    if route == "torch.vmap":  # over the sets, or over the one collection of a Gram matrix
        return target, partial(torch.vmap(call), x if "pool" in repr(call) else x[None])
    return target, partial(torch.compile(call) if route == "torch.compile" else call, x)


def track_time_over_numpy(route, name):
    """Warm, and taking turns. At most 1.3 on PyTorch, 1.5 on JAX and 4 under a transform."""
    call, make, count = CALLS[name]
    data = make(scaled(count))
    sides = [_by_route(route, call, data), ("numpy-cpu", partial(call, data))]
    times = [[], []]
    for _ in range(scaled(3, 1)):
        for (target, run), found in zip(sides, times, strict=True):
            activate(target)
            found.append(seconds(run, 4, patience=SCALE / 2))
    return min(times[0]) / min(times[1])


track_time_over_numpy.params = [ROUTES, list(CALLS)]
track_time_over_numpy.param_names = ["route", "call"]
track_time_over_numpy.unit = "times"
track_time_over_numpy.timeout = 600


def track_first_call_at_a_new_size(route, name):
    """At most 2 seconds."""
    call, make, count = CALLS[name]
    _by_route(route, call, make(count))[1]()
    return seconds(_by_route(route, call, make(count - 1))[1])


track_first_call_at_a_new_size.params = [["jax", "jax.jit"], list(CALLS)]
track_first_call_at_a_new_size.param_names = ["route", "call"]
track_first_call_at_a_new_size.unit = "seconds"


def track_pipeline_over_numpy(route, name):
    """Five folds of the library's estimators, from the first call on. They should take as long."""
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline

    steps, make, count = PIPELINES[name]
    data, times = make(count := scaled(count, 20)), []
    for target in ("numpy-cpu", _target(route), "numpy-cpu"):  # the first loads Numba's routines
        activate(target)
        labels, pipeline = np.arange(count) % 4, make_pipeline(*steps)
        times.append(seconds(partial(cross_val_score, pipeline, data, labels, error_score="raise")))
    return times[1] / times[2]


track_pipeline_over_numpy.params = [["pytorch", "jax"], list(PIPELINES)]
track_pipeline_over_numpy.param_names = ["route", "pipeline"]
track_pipeline_over_numpy.unit = "times"
track_pipeline_over_numpy.timeout = 600


def _twice(data):
    """Two samples for a `vmap`."""
    return [*map(_twice, data)] if isinstance(data, list) else np.stack([data, data])


def track_memory_of_a_gradient(route, name):
    """The working memory is 537 MB.

    For JAX this is all the temporary memory that XLA reserves. For PyTorch it is the growth of the
    resident memory, less the result and the gradients of the result and the input.
    """
    call, make, count = CALLS[name]
    data = make(scaled(count))
    activate("numpy-cpu")
    weights = inputs.normal(*call(data).shape)
    own = 2 * weights.nbytes  # the result and its gradient
    activate(_target(route))
    mapped, axes = "vmap" in route, (0, 0) if "pool" in name else (0, None)
    if mapped and "pool" not in name:  # each set is a sample, or else there are two collections
        data, own = _twice(data), 2 * own
    x, weights = _moved(data), to_backend(weights)

    def loss(x, weights):
        return call(x).flatten() @ weights.flatten()

    if "jax" in route:
        import jax

        step = jax.jit(jax.vmap(jax.grad(loss), axes) if mapped else jax.grad(loss))
        return step.lower(x, weights).compile().memory_analysis().temp_size_in_bytes / 1e6
    import torch

    step = torch.vmap(torch.func.grad(loss), axes) if mapped else torch.func.grad(loss)
    if route == "torch.compile":
        leaves = [y.requires_grad_() for y in memory.arrays_in(x)]
        compiled = torch.compile(loss)

        def step(x, weights):
            return torch.autograd.grad(compiled(x, weights), leaves)

    step(x, weights)
    most, gradients = memory.resident(partial(step, x, weights))
    return (most - own - sum(y.nbytes for y in memory.arrays_in(gradients))) / 1e6


track_memory_of_a_gradient.params = [GRADIENTS, list(CALLS)]
track_memory_of_a_gradient.param_names = ["route", "call"]
track_memory_of_a_gradient.unit = "MB"
track_memory_of_a_gradient.timeout = 600
