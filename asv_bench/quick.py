"""Time the main operators on this machine's CPU, beside plain NumPy and TensorLy."""

import argparse
from functools import partial
from importlib.util import find_spec

from .benchmarks import common
from .benchmarks.cases import CASES
from .table import HEADLINE, line, number

NAMES = [
    *("descriptors.sck", "epn.tepn", "epn.pool", "algebra.hosvd", "backend.contract"),
    *("grassmann.geodesic_distances/1024x3", "kernels.projection/20x8"),
]
HEAD = ["operator, in float64", "tenskern, ms", "plain, ms", "times faster"]


def main(arguments=None):
    argparse.ArgumentParser("python -m asv_bench.quick", description=__doc__).parse_args(arguments)
    numba = "with Numba, which compiles first" if find_spec("numba") else "without the numba extra"
    print(f"NumPy on {common.cores()} cores, {numba}\n")
    widths = [52, *map(len, HEAD[1:])]
    print(line(HEAD, widths), line(None, widths), sep="\n", flush=True)
    for name in NAMES:
        case, (operator, _, shape) = CASES[name], name.partition("/")
        data, (label, given, _) = case.input(), HEADLINE[operator]
        call = partial(case.call, data)
        call()
        ours, plain = common.seconds(call, 5, patience=1), case.baseline_seconds(data, every=16)
        given = given.format(n=f"{len(data):,}", shape=shape.replace("x", " x "))
        cells = [f"{label.strip('`')}: {given}", number(ours, 1e3), number(plain, 1e3)]
        print(line([*cells, number(plain / ours)], widths), flush=True)


if __name__ == "__main__":
    main()
