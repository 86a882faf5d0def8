"""Every case by backend, device, dtype and size: time, memory, and the ratio to plain NumPy."""

from itertools import product

from tenskern import descriptors, kernels

from . import common, inputs
from .cases import CASES, SIZES

EVERY_TARGET = common.TARGETS + common.PORTABLE


class Operators(common.Operator):
    """The size "tenfold" is ten times the items or, for a matrix of pairs, ten times the pairs."""

    params = [
        EVERY_TARGET,
        common.DTYPES,
        list(CASES),
        list(SIZES) if common.SCALE >= 1 else ["base"],
    ]
    param_names = ["target", "dtype", "operator", "size"]
    # The portable targets are there to compare with the others, for which one input is enough.
    skip_params = [
        x for x in product(*params) if x[0] in common.PORTABLE and x[1::2] != ("float64", "base")
    ]

    def prepare(self, name, size):
        case = CASES[name]
        data = self.move(case.input(size))
        return lambda: case.call(data)


class Speedups(common.Operator):
    """The time of plain.py on the CPU, over the library's on each target."""

    params = [common.TARGETS, ["float64"], [name for name, x in CASES.items() if x.has_baseline]]
    param_names = ["target", "dtype", "operator"]
    time_call = track_working_memory = None

    def prepare(self, name):
        case = CASES[name]
        data = self.move(case.input())
        return lambda: case.call(data)

    def track_speedup(self, target, dtype, name):
        own, case = common.seconds(self.run, 5, patience=common.SCALE), CASES[name]
        common.activate("numpy-cpu")
        return case.baseline_seconds(case.input(), every=16) / own

    track_speedup.unit = "times"


class SckNtu(common.Operator):
    """56,880 sequences of NTU RGB+D's size, on GPUs only."""

    params = [common.GPUS, ["float32"]]

    def prepare(self):
        distinct = self.move(inputs.ntu_sized(320))
        sequences = [distinct[i % 320] for i in range(common.scaled(56_880))]
        return lambda: descriptors.sck(sequences)


class LargeGram(common.Operator):
    """The projection kernel of 20,000 bases of 20 x 8: 3.2 GB of output."""

    params = [[target for target in common.TARGETS if target != "pytorch-cpu"], ["float64"]]

    def prepare(self):
        x = self.array(inputs.bases(common.scaled(20_000), 20, 8))
        return lambda: kernels.grassmann_kernel(x)
