"""The three stages, as seen from the process that watches them.

This process never imports tenskern or an array library. The work is done in others, so that a
crash or a hang costs one result, and a time limit holds whatever a GPU does.
"""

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
TARGETS = ["pytorch-cuda", "cupy-cuda", "numpy-cpu", "pytorch-cpu", "jax-cuda", "jax-cpu"]
STAGE_SECONDS, CALL_SECONDS = 465, 150
REHEARSED_ON_JAX = ("algebra.matrix_power, float64", "backend.contract, float32")
# Each of these tests takes a stand-in as long as fifty others, and the default run has them.
NOT_REHEARSED = ("test_demo", "test_opens_where_its_backend_is_missing")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass
class Run:
    """One stage's folder, log, clock and failures."""

    out: Path
    log: TextIO
    rehearsing: bool = False
    chosen: list[str] | None = None  # the targets that the user named
    failures: list[str] = field(default_factory=list)
    start: float = field(default_factory=time.monotonic)

    @property
    def targets(self):
        return [x for x in TARGETS if x in (self.chosen or TARGETS)]

    @property
    def seconds_left(self):
        return STAGE_SECONDS - (time.monotonic() - self.start)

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
            return {"status": "out of time"}
        try:
            seconds = min(CALL_SECONDS, self.seconds_left)
            return {"status": "ok"} | worker.call(function, *arguments, seconds=seconds)
        except Skip as reason:
            self.say(f"skipped {what}: {reason}")
            return {"status": "skipped", "note": str(reason)}
        except WorkerError as error:
            if self.seconds_left <= 0:
                return {"status": "out of time"}
            self.fail(what, error)
            if "cuda" in str(error).lower():  # after some of its errors, CUDA refuses all work
                worker.stop()
            return {"status": "failed", "note": str(error).splitlines()[-1]}

    def found(self, worker, target):
        """The target's library and hardware, or why it cannot be used."""
        answer = self.attempt(worker, target, "asv_bench.gpu.targets:describe", target)
        if answer["status"] == "ok":
            self.say(f"{target}: {answer['library']} on {answer['hardware']}")
        elif answer["status"] == "skipped" and self.chosen:
            self.fail(target, "it was asked for by name")
        return answer

    def require_a_gpu(self, found):
        if not self.chosen and not any("cuda" in x and found[x]["status"] == "ok" for x in found):
            self.fail("no GPU", "no library finds one; --rehearse runs on emulated devices")


def smoke(run):
    """Each target in a process of its own, since most of the minute goes into compiling."""

    def check(target):
        with Worker() as worker:
            if (found := run.found(worker, target))["status"] == "ok":
                for name in worker.call("asv_bench.gpu.smoke:names", target):
                    what = f"{target} {name}"
                    answer = run.attempt(worker, what, "asv_bench.gpu.smoke:check", target, name)
                    if answer["status"] == "ok":
                        run.say(f"ok {what}: {answer['note']}")
                    elif answer["status"] == "out of time":
                        run.fail(what, "out of time")
        return found

    with ThreadPoolExecutor(CORES) as pool:
        run.require_a_gpu(dict(zip(run.targets, pool.map(check, run.targets), strict=True)))


def tests(run):
    """The tests marked `gpu`, with none of the plugins that the machine happens to have."""
    for module in ("pytest", "hypothesis"):
        if not find_spec(module):
            return run.say(f"skipped the tests: {module} is not installed")
    command = [sys.executable, "-m", "pytest", "tests", "-m", "gpu and not slow", "-q", "-rfEs"]
    command += ["--tb=short", "-p", "asv_bench.gpu.plugin", "-p", "no:cacheprovider"]
    command += ["--continue-on-collection-errors", "--durations=10"]
    if run.rehearsing:
        command += ["--one-of-each", "-k", " and ".join(f"not {x}" for x in NOT_REHEARSED)]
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
            if code := process.wait(run.seconds_left - 20):
                run.fail("pytest", "it found no test for a GPU" if code == 5 else f"exit {code}")
        except subprocess.TimeoutExpired:
            run.fail("pytest", "out of time")
            os.killpg(process.pid, signal.SIGINT)  # it then prints its summary
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            reader.join()


def times(run):
    """Every row on every target, in one process. The files are rewritten after each."""
    with Worker() as worker:
        rows = worker.call("asv_bench.gpu.times:rows", seconds=CALL_SECONDS)
        results = {"emulated": run.rehearsing, "rows": list(rows), "targets": {}, "cells": []}
        for target in run.targets:
            results["targets"][target] = run.found(worker, target)
        run.require_a_gpu(results["targets"])
        report.write(run.out, results)
        for target in [x for x, found in results["targets"].items() if found["status"] == "ok"]:
            names, late = [name for name, targets in rows.items() if target in targets], []
            if run.rehearsing and "jax" in target and not run.chosen:
                names = [name for name in names if name in REHEARSED_ON_JAX]
            for name in names:
                what = f"{target} {name}"
                cell = run.attempt(worker, what, "asv_bench.gpu.times:measure", target, name)
                if cell["status"] == "ok":
                    run.say(f"ok {what}: {report.summary(cell)}")
                elif cell["status"] == "wrong":
                    run.fail(what, cell["note"])
                late += [name] * (cell["status"] == "out of time")
                results["cells"].append({"row": name, "target": target, **cell})
                report.write(run.out, results)
            if late and "jax" in target and not run.chosen:
                run.say(f"skipped {len(late)} rows on {target}; run it with --target {target}")
            elif late:
                run.fail(target, f"out of time for {len(late)} rows; run it with --target {target}")
