"""The asv benchmarks that time one call, by name, for the commands that run them without asv.

Only tenskern's public interface is used here, so any commit of it can be measured.
"""

from dataclasses import dataclass
from functools import partial

from tenskern.descriptors import sck

from .benchmarks import latency, nn, operators, sparse_coding, training
from .benchmarks.cases import CASES, HEADLINE
from .benchmarks.common import CPUS, DTYPES, GPUS, Operator, needs_whitening

EVERY_TARGET = (*GPUS, *CPUS)
PYTORCH = ("pytorch-cuda", "pytorch-cuda-kernels", "pytorch-cpu")


@dataclass(frozen=True)
class Row:
    """A subclass of `common.Operator`, its parameters after the target, and where it runs."""

    benchmark: type
    parameters: tuple
    targets: tuple[str, ...] = EVERY_TARGET

    def placed(self, target, dtype=None):
        """An instance whose call is ready on the target."""
        instance = self.benchmark()
        instance.place(target, dtype or self.parameters[0], *self.parameters[1:])
        return instance


class _SparseCoding(Operator):
    def prepare(self, problem):
        (benchmark := sparse_coding.SparseCoding()).setup(problem)
        return lambda: benchmark.model.predict(benchmark.items[:20])  # a slow commit takes minutes


class _WhitenedSck(Operator):
    def prepare(self):
        needs_whitening(sck)
        return partial(sck, CASES["descriptors.sck"].input(), method="whiten")


def _operators(names, dtype):
    return {f"{name}, {dtype}": Row(operators.Operators, (dtype, name, "base")) for name in names}


def _layers(benchmark, title):
    return {
        f"{title.format(x)}, float32": Row(benchmark, ("float32", x), PYTORCH)
        for x in benchmark.params[2]
    }


_TRAINING = {
    **_layers(training.Steps, "training step of nn.{}"),
    **_layers(training.Whitened, "training step of whitened pool, order {0[0]}, {0[1]} channels"),
}

# The rows of the CPU-against-GPU table.
ON_DEVICES = {
    "sck of 56,880 NTU-sized sequences, float32": Row(
        operators.SckNtu, ("float32", 56_880), tuple(GPUS)
    ),
    "sck of 1,422 NTU-sized sequences, float32": Row(operators.SckNtu, ("float32", 1422)),
    **_TRAINING,
    "training step of nn.UKTL on 32 pairs of bodies, float32": Row(
        nn.TrainingStep, ("float32",), PYTORCH
    ),
    "training step of nn.ModeSubspaceLayer, float32": Row(nn.ModeSubspaces, ("float32",), PYTORCH),
    "training step of nn.HigherOrderPooling, order 2, float32": Row(
        nn.Pooling, ("float32", 2), PYTORCH
    ),
    **{name: row for dtype in DTYPES for name, row in _operators(CASES, dtype).items()},
    "projection kernel of 20,000 bases, float64": Row(
        operators.LargeGram, ("float64",), (*GPUS, "numpy-cpu")
    ),
}

# Those that are timed first, the most valuable at the head.
HEADLINE_ON_DEVICES = [
    "sck of 1,422 NTU-sized sequences, float32",
    "sck of 56,880 NTU-sized sequences, float32",
    *(f"{name}, float64" for name in ("epn.tepn", "epn.pool", "kernels.sum_product_kernel")),
    *(f"{name}/20x8, float64" for name in ("grassmann.geodesic_distances", "kernels.projection")),
    "training step of nn.HigherOrderPooling, float32",
    *(f"{name}, float64" for name in ("algebra.matrix_power", "kernels.binet_cauchy/20x8")),
    *(f"{name}, float64" for name in ("algebra.hosvd", "backend.contract")),
]

# The rows that compare two checkouts, each on the first CPU among its targets.
BETWEEN_CHECKOUTS = {
    **_operators(HEADLINE, "float64"),
    "descriptors.sck, whitened, float64": Row(_WhitenedSck, ("float64",)),
    "descriptors.sck on PyTorch, float64": Row(
        operators.Operators, ("float64", "descriptors.sck", "base"), PYTORCH
    ),
    **_TRAINING,
    **{f"one small {name}": Row(latency.SmallCalls, ("float64", name)) for name in latency.SMALL},
    "SparseCodingClassifier.predict of 20 items": Row(_SparseCoding, ("float64", "20x8")),
}
