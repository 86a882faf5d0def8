"""Every case by backend, device, dtype and size: time, memory, and the ratio to plain NumPy."""

from functools import partial
from itertools import product

import numpy as np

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
        self.case = CASES[name]
        return partial(self.case.call, self.move(self.case.input(size)))

    def sample(self):
        return self.case.view(self.run())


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
    """Sequences of NTU RGB+D's size: a fortieth of its 56,880, and on GPUs all of them."""

    params = [common.TARGETS, ["float32"], [1422, 56_880]]
    param_names = [*common.Operator.param_names, "sequences"]
    skip_params = [(target, "float32", 56_880) for target in common.CPUS]

    def prepare(self, count):
        count = count if common.SCALE >= 1 else common.scaled(count / 80)
        self.sequences = self.move(inputs.ntu_sized(min(count, 320)))
        cycled = [self.sequences[i % 320] for i in range(count)]
        return partial(descriptors.sck, cycled)

    def sample(self):
        return common.first_rows(descriptors.sck(self.sequences[:64]))


class SckValidation:
    """What `sck` spends in Python on 56,880 tensors before a GPU gets any work.

    They hold no values, and the last has too few joints, so the call ends with its validation.
    """

    def setup(self):
        common.activate("pytorch-portable")
        import torch

        shapes = [(40 + i % 90, 25, 3) for i in range(common.scaled(56_880))]
        self.sequences = [torch.empty(x, device="meta") for x in (*shapes, (40, 24, 3))]

    def time_validation(self):
        try:
            descriptors.sck(self.sequences)
        except ValueError as error:
            if "does not match" not in str(error):
                raise


class WhitenedSck:
    """`sck` of the headline's sequences by both methods, which take turns in one process."""

    timeout = 600

    def setup(self):
        common.needs_whitening(descriptors.sck)
        common.activate("numpy-cpu")

    def track_speedup_over_tepn(self):
        call = partial(descriptors.sck, CASES["descriptors.sck"].input())
        turns = [
            [common.seconds(partial(call, method=x)) for x in ("tepn", "whiten")]
            for _ in range(common.scaled(4))
        ]
        tepn, whitened = np.min(turns, axis=0)
        return float(tepn / whitened)

    track_speedup_over_tepn.unit = "times"


class LargeGram(common.Operator):
    """The projection kernel of 20,000 bases of 20 x 8: 3.2 GB of output."""

    params = [common.TARGETS, ["float64"]]
    skip_params = [("pytorch-cpu", "float64"), ("jax-cpu", "float64")]

    def prepare(self):
        x = self.array(inputs.bases(common.scaled(20_000), 20, 8))
        return lambda: kernels.grassmann_kernel(x)
