"""Print the newest saved asv results as Markdown tables, with a column for each target."""

import json
import math
from collections import defaultdict
from itertools import product
from pathlib import Path

RESULTS = Path(__file__).parent / ".asv" / "results"
TITLES = {
    "time_call": "Time, ms",
    "track_working_memory": "Working memory, MB",
    "track_error": "Worst relative error",
}


def measurements():
    """(benchmark, method, parameters, value) for everything in the newest run that has a value."""
    runs = [file for file in RESULTS.glob("*/*.json") if file.name != "machine.json"]
    if not runs:
        raise SystemExit(f"no results under {RESULTS}; run asv with --set-commit-hash first")
    run = json.loads(max(runs, key=lambda file: file.stat().st_mtime).read_text())
    for name, columns in run["results"].items():
        record = dict(zip(run["result_columns"], columns, strict=False))
        benchmark, method = name.split(".")[-2:]
        values = record["result"] or []
        for parameters, value in zip(product(*record["params"]), values, strict=False):
            if value is not None and not math.isnan(value):
                yield benchmark, method, [p.strip("'") for p in parameters], value


def number(value):
    if 0 < value < 0.01:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    tables = defaultdict(lambda: defaultdict(dict))
    for benchmark, method, parameters, value in measurements():
        if method in TITLES:
            title, column, parameters = TITLES[method], parameters[0], parameters[1:]
        else:
            title, column = "Other figures", method.removeprefix("track_").replace("_", " ")
        row = ", ".join([benchmark, *parameters])
        tables[title][row][column] = number(value * 1e3 if method == "time_call" else value)
    for title, rows in tables.items():
        columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
        print(f"| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
        for row, cells in sorted(rows.items()):
            print(f"| {row} | {' | '.join(cells.get(column, '') for column in columns)} |")
        print()


if __name__ == "__main__":
    main()
