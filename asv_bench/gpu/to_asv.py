"""Turn what the times stage of .ci/gpu wrote into asv results, for ``asv publish``.

    python -m asv_bench.gpu.to_asv OUT

Run it with the measured commit checked out, after any ``asv run``, and then run ``asv publish`` in
asv_bench. The results become the benchmarks devices.seconds, devices.error and devices.peak_memory,
by target and case. A rehearsal's go to a machine called "emulated".
"""

import argparse
import json
import math
import re
import subprocess
from itertools import product
from pathlib import Path

from ..table import RESULTS

# name: (the key in times.json, asv's type, the unit)
BENCHMARKS = {
    "devices.seconds": ("seconds", "time", "seconds"),
    "devices.error": ("error", "track", "relative error"),
    "devices.peak_memory": ("peak", "peakmemory", "bytes"),
}


def convert(results, commit, date, folder):
    """Add `results` to those of this commit and machine, and return the file that holds them."""
    found = {x: about for x, about in results["targets"].items() if about["status"] == "ok"}
    gpu = next((about["hardware"] for x, about in found.items() if "cuda" in x), "no GPU")
    name = "emulated" if results["emulated"] else re.sub(r"\W+", "-", gpu)
    machine = {"machine": name, "gpu": gpu}
    file = folder / name / f"{commit[:8]}-devices.json"
    earlier = json.loads(file.read_text())["results"] if file.exists() else {}
    columns = {}
    for benchmark, (key, *_) in BENCHMARKS.items():
        old, parameters = earlier.get(benchmark, ([], [[]]))
        values = dict(zip(product(*parameters), old, strict=True))
        for cell in results["cells"]:
            if key in cell or cell["status"] in ("failed", "wrong"):  # asv's failures are null
                values[repr(cell["target"]), repr(cell["row"])] = cell.get(key)
        if parameters := [sorted(set(axis)) for axis in zip(*values, strict=True)]:
            columns[benchmark] = [values.get(x, math.nan) for x in product(*parameters)], parameters
    _write(folder / name / "machine.json", {**machine, "version": 1})
    run = {"commit_hash": commit, "date": date, "env_name": "devices", "python": "same"}
    run |= {"params": machine, "requirements": {}, "result_columns": ["result", "params"]}
    _write(file, {**run, "results": columns, "version": 2})
    return file


def describe_benchmarks(folder):
    """Add the three benchmarks to asv's list, with every target and case that has a result."""
    index = folder / "benchmarks.json"
    known = json.loads(index.read_text()) if index.exists() else {"version": 2}
    runs = [json.loads(file.read_text())["results"] for file in folder.glob("*/*-devices.json")]
    for name, (_, kind, unit) in BENCHMARKS.items():
        if parameters := [run[name][1] for run in runs if name in run]:
            known[name] = {
                "name": name,
                "code": "bash .ci/gpu --stage times",
                "type": kind,
                "unit": unit,
                "param_names": ["target", "case"],
                "params": [sorted(set().union(*axis)) for axis in zip(*parameters, strict=True)],
            }
    _write(index, known)


def _write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m asv_bench.gpu.to_asv", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder that holds times.json")
    parser.add_argument("--commit", default="HEAD", help="the commit that ran (default: HEAD)")
    parser.add_argument("--results", type=Path, default=RESULTS, help="asv's results folder")
    options = parser.parse_args(arguments)
    if not (source := options.out / "times.json").is_file():
        parser.error(f"there is no {source}; `bash .ci/gpu --stage times OUT` writes it")
    command = ["git", "log", "-1", "--format=%H %ct", options.commit, "--"]
    git = subprocess.run(command, capture_output=True, text=True, check=False)
    if git.returncode:
        parser.error(f"git cannot find the commit {options.commit} here: {git.stderr.strip()}")
    commit, seconds = git.stdout.split()
    file = convert(json.loads(source.read_text()), commit, 1000 * int(seconds), options.results)
    describe_benchmarks(options.results)
    print(f"Wrote {file}")


if __name__ == "__main__":
    main()
