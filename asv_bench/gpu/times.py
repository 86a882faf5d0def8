"""In a worker: one cell of the CPU-against-GPU table."""

from functools import cache

from ..benchmarks import Skip, common, memory
from ..rows import HEADLINE_ON_DEVICES, ON_DEVICES
from . import targets

# Beyond these errors a result is wrong, and no longer rounded. Descriptors come nearest, since
# power normalisation amplifies the rounding of their smallest entries.
WRONG = {"float64": 1e-3, "float32": 5e-2}


def rows():
    """The targets of each row, by its name, and the names of the rows to time first."""
    places = {name: row.targets for name, row in ON_DEVICES.items()}
    return {"targets": places, "headline": HEADLINE_ON_DEVICES}


@cache
def _reference(name):
    row = ON_DEVICES[name]
    return row.placed(row.benchmark.reference, "float64").sample()


def measure(target, name):
    """The best warm, synchronised time, the error against float64, and a GPU's peak memory."""
    row = ON_DEVICES[name]
    targets.ready(target)
    targets.release_memory()
    expected, benchmark = _reference(name), row.placed(target)
    if target not in common.KERNELS:
        found = benchmark.sample()
    else:
        found, kernels = targets.with_kernels_taken(benchmark.sample)
        if not kernels:
            raise Skip("it takes no kernel")
    error = targets.relative_error(found, expected)
    if not error < WRONG[benchmark.dtype]:
        return {"status": "wrong", "note": f"its relative error is {error:.1e}"}
    cell = {"error": error}
    if benchmark.device != "cpu":  # this run warms the device up too
        cell["peak"] = memory.peak(benchmark.run, benchmark.backend, benchmark.device)[0]
    elif not common.REHEARSING:
        benchmark.run()
    return cell | {"seconds": common.seconds(benchmark.run, 5, patience=0.3 * common.SCALE)}
