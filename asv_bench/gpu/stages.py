"""The three stages, as seen from the process that watches them.

This process never imports tenskern or an array library. The work is done in others, so that a
crash or a hang costs one result, and a time limit holds whatever a GPU does.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

from ..benchmarks import Skip
from ..worker import Worker, WorkerError
from . import report

ROOT = Path(__file__).resolve().parents[2]
# In the order of timing. JAX compiles each operation for each shape, so it gets the time left.
TARGETS = [
    *("pytorch-cuda", "pytorch-cuda-kernels", "cupy-cuda", "cupy-cuda-kernels"),
    *("numpy-cpu", "pytorch-cpu", "jax-cuda", "jax-cpu"),
]
CALL_SECONDS = 150
SUMMARY_SECONDS = 15  # for pytest to end in, once it is interrupted
REHEARSED_ON_JAX = ("algebra.matrix_power, float64", "backend.contract, float32")
# It takes a stand-in as long as fifty other tests, and the default run has it.
NOT_REHEARSED = "test_demo"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass
class Run:
    """One stage's folder, log, clock and failures."""

    out: Path
    log: TextIO
    deadline: float  # on the monotonic clock
    whole: bool = True  # or else only the headline rows, or a sample of the tests
    resuming: bool = False
    rehearsing: bool = False
    chosen: list[str] | None = None  # the targets that the user named
    failures: list[str] = field(default_factory=list)
    unfinished: bool = False
    start: float = field(default_factory=time.monotonic)

    @property
    def targets(self):
        return [x for x in TARGETS if x in (self.chosen or TARGETS)]

    @property
    def seconds_left(self):
        return self.deadline - time.monotonic()

    @property
    def outcome(self):
        if self.failures:
            return f"FAILED ({', '.join(self.failures[:3])})"
        return "unfinished" if self.unfinished else "passed"

    def say(self, text):
        for stream in (sys.stdout, self.log):
            stream.write(text + "\n")
            stream.flush()

    def fail(self, what, why):
        self.failures.append(what)
        self.say(f"FAILED {what}: {why}")

    def attempt(self, worker, what, function, *arguments):
        """A worker's answer, which is a dict, or one that says why there is none."""
        if self.seconds_left <= 0:
            return self._out_of_time()
        try:
            seconds = min(CALL_SECONDS, self.seconds_left)
            return {"status": "ok"} | worker.call(function, *arguments, seconds=seconds)
        except Skip as reason:
            self.say(f"skipped {what}: {reason}")
            return {"status": "skipped", "note": str(reason)}
        except WorkerError as error:
            if self.seconds_left <= 0:
                return self._out_of_time()
            self.fail(what, error)
            if "cuda" in str(error).lower():  # after some of its errors, CUDA refuses all work
                worker.stop()
            return {"status": "failed", "note": str(error).splitlines()[-1]}

    def _out_of_time(self):
        self.unfinished = True
        return {"status": "out of time"}

    def found(self, worker, target):
        """The target's library and hardware, or why it cannot be used."""
        answer = self.attempt(worker, target, "asv_bench.gpu.targets:describe", target)
        if answer["status"] == "ok":
            self.say(f"{target}: {answer['library']} on {answer['hardware']}")
        elif answer["status"] == "skipped" and self.chosen:
            self.fail(target, "it was asked for by name")
        return answer

    def require_a_gpu(self, found):
        statuses = {about["status"] for target, about in found.items() if "cuda" in target}
        if not self.chosen and not statuses & {"ok", "out of time"}:
            self.fail("no GPU", "no library finds one; --rehearse runs on emulated devices")


def smoke(run):
    """Each target in a process of its own, since most of the minute goes into compiling."""

    def check(target):
        with Worker() as worker:
            if (found := run.found(worker, target))["status"] != "ok":
                return found
            listed = run.attempt(worker, target, "asv_bench.gpu.smoke:names", target)
            for name in listed.get("names", []):
                what = f"{target} {name}"
                answer = run.attempt(worker, what, "asv_bench.gpu.smoke:check", target, name)
                if answer["status"] == "ok":
                    run.say(f"ok {what}: {answer['note']}")
                elif answer["status"] == "out of time":
                    run.say(f"out of time for {what}")
        return found

    def compile_routines():
        """Fill Numba's cache on a spare core. The times stage finishes that, or reports a fault."""
        with Worker() as worker, suppress(WorkerError):
            seconds = max(0, run.seconds_left)
            worker.call("asv_bench.benchmarks.common:load_kernels", seconds=seconds)

    with ThreadPoolExecutor(CORES) as pool:
        found = pool.map(check, run.targets)
        if not (run.whole or run.rehearsing):
            pool.submit(compile_routines)
        run.require_a_gpu(dict(zip(run.targets, found, strict=True)))


def tests(run):
    """The tests marked `gpu`, with none of the plugins that the machine happens to have."""
    for module in ("pytest", "hypothesis"):
        if not find_spec(module):
            return run.say(f"skipped the tests: {module} is not installed")
    if run.seconds_left <= SUMMARY_SECONDS:
        run.unfinished = True
        return run.say("out of time for the tests")
    record = run.out / "tests.txt"
    earlier = record.read_text(encoding="utf-8") if run.resuming and record.exists() else ""
    record.write_text(earlier, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "tests", "-m", "gpu and not slow", "-q", "-rfEs"]
    command += ["--tb=short", "-p", "asv_bench.gpu.plugin", "-p", "no:cacheprovider"]
    command += ["--continue-on-collection-errors", "--durations=10"]
    command += [f"--record={record}", f"--recorded={len(earlier.splitlines())}"]
    if run.rehearsing or not run.whole:
        command += ["--one-of-each"]
    if run.rehearsing:
        command += ["-k", f"not {NOT_REHEARSED}"]
    if find_spec("xdist"):
        command += ["-p", "xdist.plugin", "-n", str(min(CORES, 12))]
    else:
        run.say("pytest-xdist is not installed, so the tests run one at a time")
    settings = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
        "PYTHONUNBUFFERED": "1",
    }
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | settings | threads,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as process:
        reader = threading.Thread(target=lambda: [run.say(x.rstrip()) for x in process.stdout])
        reader.start()
        try:
            code = process.wait(run.seconds_left - SUMMARY_SECONDS)
            if code and not (code == 5 and earlier):
                run.fail("pytest", "it found no test for a GPU" if code == 5 else f"exit {code}")
        except subprocess.TimeoutExpired:
            run.unfinished = True
            os.killpg(process.pid, signal.SIGINT)  # it then prints its summary
            with suppress(subprocess.TimeoutExpired):
                process.wait(SUMMARY_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            reader.join()
    added = record.read_text(encoding="utf-8").removeprefix(earlier).splitlines()
    if run.unfinished and (not added or any(line.startswith("failed") for line in added)):
        run.fail("pytest", "a test failed" if added else "no test ended in the time left")


def times(run):
    """Each row on each target, in one process. The files are rewritten after each cell."""
    results = {"emulated": run.rehearsing, "rows": [], "targets": {}, "cells": []}
    if run.resuming and (file := run.out / "times.json").exists():
        results = json.loads(file.read_text(encoding="utf-8"))
        if results["emulated"] != run.rehearsing:
            return run.fail("--resume", "a rehearsal and a real run cannot share a table")
    with Worker() as worker:
        listed = run.attempt(worker, "the rows", "asv_bench.gpu.times:rows")
        if listed["status"] != "ok":
            return None
        results["rows"] = list(listed["targets"])
        found = {target: run.found(worker, target) for target in run.targets}
        run.require_a_gpu(found)
        results["targets"] |= {x: y for x, y in found.items() if y["status"] != "out of time"}
        report.write(run.out, results)
        present = [target for target, about in found.items() if about["status"] == "ok"]
        done = {(x["row"], x["target"]) for x in results["cells"] if x["status"] != "out of time"}
        for name, target in [x for x in _cells(run, listed, present) if x not in done]:
            what = f"{target} {name}"
            cell = run.attempt(worker, what, "asv_bench.gpu.times:measure", target, name)
            if cell["status"] == "ok":
                run.say(f"ok {what}: {report.summary(cell)}")
            elif cell["status"] == "wrong":
                run.fail(what, cell["note"])
            others = [x for x in results["cells"] if (x["row"], x["target"]) != (name, target)]
            results["cells"] = [*others, {"row": name, "target": target, **cell}]
            report.write(run.out, results)


def _cells(run, listed, present):
    """The (row, target) pairs to time. Row follows row, so that a table cut short has its gains."""
    names = dict.fromkeys([*listed["headline"], *(listed["targets"] if run.whole else [])])
    cells = [(name, x) for name in names for x in present if x in listed["targets"][name]]
    if run.rehearsing and not run.chosen:  # g++ takes a second for each kernel at each size
        cells = [(name, x) for name, x in cells if "kernels" not in x or name in listed["headline"]]
    on_jax = [(name, x) for name, x in cells if "jax" in x]
    if not run.chosen and not run.whole:
        on_jax = []
    elif not run.chosen and run.rehearsing:
        on_jax = [(name, x) for name, x in on_jax if name in REHEARSED_ON_JAX]
    return [(name, x) for name, x in cells if "jax" not in x] + on_jax
