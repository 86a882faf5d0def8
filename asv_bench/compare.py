"""Time this tree against another checkout of tenskern, the two taking turns, and print the ratios.

Both run this tree's benchmarks, each in a process of its own: the headline operators, the
training steps with their peak memory, the small calls and sparse coding.
"""

import argparse
import re
import sys
import time
from pathlib import Path

from .benchmarks import Skip
from .table import line, number
from .worker import Worker, WorkerError

ROOT = Path(__file__).resolve().parent.parent
HEAD = ["case", "other, ms", "this, ms", "times faster", "other, MB", "this, MB"]
_ready = {}  # in a worker, the one benchmark whose turn it is


def library():
    """In a worker: where tenskern came from, and the names of the rows."""
    import tenskern

    from .rows import BETWEEN_CHECKOUTS

    return Path(tenskern.__file__).resolve().parent.parent, list(BETWEEN_CHECKOUTS)


def prepare(name):
    """In a worker: warm a row up. For a training step, return its peak memory in MB."""
    from .benchmarks.cases import Case
    from .rows import BETWEEN_CHECKOUTS

    Case.input.cache_clear()
    row = BETWEEN_CHECKOUTS[name]
    benchmark = _ready["benchmark"] = row.placed(next(x for x in row.targets if "cpu" in x))
    benchmark.run()
    return benchmark.track_working_memory() if name.startswith("training") else None


def turn():
    """In a worker: the best time of the runs that start within a quarter of a second."""
    from .benchmarks.common import SCALE, seconds

    best = seconds(_ready["benchmark"].run, 1000, patience=0.25 * SCALE)
    time.sleep(0.15 * SCALE)  # idle BLAS and OpenMP threads spin for a while
    return best


def measure(workers, name, turns):
    """A row's cells. A checkout that lacks the feature leaves its own empty."""
    memory, times = {}, {}
    for worker in workers:
        try:
            memory[worker] = worker.call("asv_bench.compare:prepare", name)
        except Skip:
            continue
    for count in range(turns):
        for worker in list(memory)[:: -1 if count % 2 else 1]:
            times.setdefault(worker, []).append(worker.call("asv_bench.compare:turn"))
    other, this = (min(times[x]) if x in times else None for x in workers)
    ratio = other / this if other and this else None
    return [number(other, 1e3), number(this, 1e3), number(ratio)] + [
        number(memory.get(x)) for x in workers
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m asv_bench.compare", description=__doc__)
    parser.add_argument("other", type=Path, help="the folder that holds the other tenskern/")
    parser.add_argument("--only", default="", help="a regular expression that selects cases")
    parser.add_argument("--turns", type=int, default=4, help="turns for each side (default: 4)")
    options = parser.parse_args(arguments)
    if not (options.other / "tenskern" / "__init__.py").is_file():
        parser.error(f"{options.other} holds no tenskern package")
    failed = False
    with Worker(options.other.resolve()) as other, Worker(ROOT) as this:
        for label, worker in [("other", other), ("this", this)]:
            folder, names = worker.call("asv_bench.compare:library")
            print(f"{label}: {folder}")
        if not (names := [name for name in names if re.search(options.only, name)]):
            parser.error(f"no case matches {options.only!r}")
        widths = [max(map(len, names)), *map(len, HEAD[1:])]
        print("", line(HEAD, widths), line(None, widths), sep="\n")
        for name in names:
            try:
                cells = measure([other, this], name, options.turns)
            except WorkerError as error:
                print(error, file=sys.stderr)
                cells, failed = ["", "", "failed", "", ""], True
            if any(cells):
                print(line([name, *cells], widths), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
