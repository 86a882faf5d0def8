"""Print Markdown tables from the newest saved asv results."""

import argparse
import json
import math
from collections import defaultdict
from itertools import product
from pathlib import Path

RESULTS = Path(__file__).parent / ".asv" / "results"
# For each headline operator: its label, its input, and the fastest other library that has it.
HEADLINE = {
    "descriptors.sck": ("`sck`", "{n} sequences, 20 joints", None),
    "descriptors.sck_plus": ("`sck_plus`", "{n} sequences, 20 joints", None),
    "descriptors.dck": ("`dck`", "{n} sequences, 8 joints", None),
    "epn.tepn": ("`tepn`", "{n} of 21 x 21 x 21", None),
    "epn.pool": ("`pool`", "{n} of 49 x 21", None),
    "algebra.hosvd": ("`hosvd`", "{n} of 21 x 21 x 21", "TensorLy"),
    "backend.contract": ("`contract`", "{n} third moments of 100 x 24", "opt_einsum"),
    "kernels.sum_product_kernel": ("sum-product kernel", "{n} of 16 x 25 x 30, rank 4", None),
    "grassmann.geodesic_distances": ("geodesic distances", "{n} of {shape}", "pymanopt"),
    "kernels.binet_cauchy": ("Binet-Cauchy kernel", "{n} of {shape}", "UQpy"),
    "kernels.projection": ("projection kernel", "{n} of {shape}", "UQpy"),
}
BASELINE_PEERS = {"TensorLy", "opt_einsum"}  # the baseline is a call of these
TARGETS = {
    "numpy-cpu": "NumPy",
    "numpy-portable": "NumPy, no Numba",
    "pytorch-cpu": "PyTorch CPU",
    "pytorch-portable": "PyTorch CPU, no Numba",
    "pytorch-cuda": "PyTorch CUDA",
    "cupy-cuda": "CuPy",
    "pytorch-cuda-kernels": "PyTorch CUDA with kernels",
    "cupy-cuda-kernels": "CuPy with kernels",
    "jax-cpu": "JAX CPU",
    "jax-cuda": "JAX CUDA",
}
BY_TARGET = {
    "time_call": "time, ms",
    "track_working_memory": "working memory, MB",
    "track_speedup": "times faster than plain NumPy",
    "track_error": "worst relative error",
}


def load(folder):
    """The newest run's description, and its values by benchmark and parameters."""
    runs = [file for file in folder.glob("*/*.json") if file.name != "machine.json"]
    runs = [file for file in runs if not file.stem.endswith("-devices")]  # those of .ci/gpu
    if not runs:
        raise SystemExit(f"no results under {folder}; run asv with --set-commit-hash first")
    run = json.loads(max(runs, key=lambda file: file.stat().st_mtime).read_text())
    values = defaultdict(dict)
    for name, columns in run["results"].items():
        record = dict(zip(run["result_columns"], columns, strict=False))
        for parameters, value in zip(
            product(*record["params"]), record["result"] or [], strict=False
        ):
            if value is not None and not math.isnan(value):
                values[name][tuple(x.strip("'") for x in parameters)] = value
    return f"Commit {run['commit_hash'][:8]}, on {run['params'].get('cpu', 'unknown')}.", values


def number(value, factor=1):
    if value is None:
        return ""
    value *= factor
    if 0 < value < 0.001:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(head, rows, words=1):
    """A table whose first `words` columns are text; nothing if it has no rows."""
    rule = ["---"] * words + ["--:"] * (len(head) - words)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows]) if rows else ""


def line(cells, widths):
    """A row of a table that is printed as it grows, padded for a terminal; for None, the rule."""
    if cells is None:
        cells = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    rest = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
    return f"| {' | '.join([cells[0].ljust(widths[0]), *rest])} |"


def headline(values):
    """The table of docs/performance.md, and the machine's rates."""

    def figure(method, *parameters):
        return values[f"headline.Headline.track_{method}"].get(parameters)

    rows = []
    for (name,), count in values["headline.Headline.track_items"].items():
        operator, _, shape = name.partition("/")
        label, given, peer = HEADLINE[operator]
        peer_time = figure("seconds", name, "baseline" if peer in BASELINE_PEERS else "peer")
        rows.append(
            [
                label,
                given.format(n=f"{count:,}", shape=shape.replace("x", " x ")),
                *(number(figure("seconds", name, x), 1e3) for x in [*TARGETS][:4]),
                number(figure("seconds", name, "baseline"), 1e3),
                f"**{number(figure('speedup', name))}**",
                "" if peer_time is None else f"{number(peer_time, 1e3)} ({peer})",
                number(figure("seconds", name, "floor"), 1e3),
                number(figure("growth", name)),
                number(figure("working_memory", name)),
            ]
        )
    times = [f"{x}, ms" for x in [*TARGETS.values()][:4]]
    head = ["operator", "input", *times, "baseline, ms", "times faster", "fastest peer, ms"]
    yield markdown([*head, "floor, ms", "growth at 10 times the size", "memory, MB"], rows, 2)

    units = {
        "product_rate": "GFLOP/s",
        "bandwidth": "GB/s",
        "exponential_rate": "billions a second",
    }
    rates = [
        [name.replace("_", " "), f"{number(value)} {unit}"]
        for name, unit in units.items()
        for value in values[f"floors.Machine.track_{name}"].values()
    ]
    for (side,), value in values["floors.Machine.track_eigenproblem"].items():
        rates.append([f"eigenproblem of side {side}", f"{number(value)} µs"])
    yield markdown(["all cores together", "measured"], rates)


def targets(values):
    """CPU against GPU: a column for each target, and what the better GPU gains on the best CPU."""
    for method, title in BY_TARGET.items():
        rows = defaultdict(dict)
        for name, results in values.items():
            for parameters, value in results.items():
                if name.endswith(f".{method}") and parameters[:1] and parameters[0] in TARGETS:
                    rows[_row(name, parameters[1:])][parameters[0]] = value
        columns = [target for target in TARGETS if any(target in row for row in rows.values())]
        timed = method == "time_call"
        gains = timed and any("cuda" in target for target in columns)
        body = [
            [label, *(number(row.get(x), 1e3 if timed else 1) for x in columns)]
            + [number(_gain(row))] * gains
            for label, row in sorted(rows.items())
        ]
        yield markdown([title, *map(TARGETS.get, columns), *["CPU over GPU"] * gains], body)


def _row(name, parameters):
    benchmark = name.rpartition(".")[0]
    operators = [x for x in parameters if x.partition(".")[2][:1].isalpha()]
    return ", ".join([*(operators or [benchmark]), *(x for x in parameters if x not in operators)])


def _gain(times):
    cpu, gpu = ([t for x, t in times.items() if ("cuda" in x) == side] for side in (False, True))
    return min(cpu) / min(gpu) if cpu and gpu else None


def main(arguments=None):
    tables = {"headline": headline, "gpu": targets}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", nargs="?", choices=tables, help="by default, all that have results"
    )
    parser.add_argument("--results", type=Path, default=RESULTS, help="asv's results folder")
    options = parser.parse_args(arguments)
    source, values = load(options.results)
    chosen = [tables[options.table]] if options.table else tables.values()
    found = [text for table in chosen for text in table(values) if text]
    if not found:
        raise SystemExit(f"the newest run under {options.results} has none of those benchmarks")
    print(*found, source, sep="\n\n")


if __name__ == "__main__":
    main()
