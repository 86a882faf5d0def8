"""Prove tenskern on this machine's GPUs, and write the CPU-against-GPU table.

A command ends within nine minutes. Without --stage it runs the smoke checks, then the headline rows
of OUT/table.md, then a sample of the tests. JAX compiles each operation for each shape, so it is
timed last, and only with --stage or --target.

The exit code is 1 if a check fails, if a call crashes or takes over 150 seconds, or if a timed
result is off by more than 1e-3 in float64 or 5e-2 in float32. The other calls still go on. A
missing library or GPU is skipped, unless --target asked for it or no GPU is left. Otherwise the
code is 3 if time ran out; repeat the command with --resume until it is not.
"""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

from . import stages

STAGES = {"smoke": stages.smoke, "times": stages.times, "tests": stages.tests}
# Seconds from the command's start, which leave half a minute of the nine for stopping processes.
LIMIT = 510
# Without --stage, when each must have ended. Time that one does not use goes to the next.
DEADLINES = {"smoke": 150, "times": 360, "tests": LIMIT}
UNFINISHED = 3


def parse(arguments=None):
    parser = argparse.ArgumentParser(prog="bash .ci/gpu", description=__doc__)
    parser.add_argument(
        "out",
        nargs="?",
        type=Path,
        default=stages.ROOT / "asv_bench" / ".asv" / "gpu",
        metavar="OUT",
        help="the folder for logs and results (default: asv_bench/.asv/gpu)",
    )
    parser.add_argument(
        "--stage", action="append", choices=STAGES, help="run this stage whole, and no other"
    )
    parser.add_argument(
        "--resume", action="store_true", help="skip the timings and tests that OUT already has"
    )
    parser.add_argument(
        "--target",
        action="append",
        choices=stages.TARGETS,
        help="in smoke and times, use this target, and not all that are present",
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="use emulated devices and small sizes"
    )
    return parser.parse_args(arguments)


def main(arguments=None):
    options, start = parse(arguments), time.monotonic()
    options.out.mkdir(parents=True, exist_ok=True)
    # The stages' processes share the GPU, and JAX would take three quarters of it at once.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ["TENSKERN_EMULATE"] = str(int(options.rehearse))
    if options.rehearse:
        os.environ |= {"TENSKERN_BENCH_SCALE": "0.01", "CUDA_VISIBLE_DEVICES": ""}
    summary, runs, mode = [], [], "a" if options.resume else "w"
    for name in dict.fromkeys(options.stage or STAGES):
        with (options.out / f"{name}.log").open(mode, encoding="utf-8") as file:
            run = stages.Run(
                options.out.resolve(),
                file,
                deadline=start + (LIMIT if options.stage else DEADLINES[name]),
                whole=bool(options.stage),
                resuming=options.resume,
                rehearsing=options.rehearse,
                chosen=options.target,
            )
            run.say(f"== {name}{', emulated' * options.rehearse}")
            try:
                STAGES[name](run)
            except Exception:
                run.fail(name, traceback.format_exc())
            summary.append(f"{name}: {run.outcome} in {time.monotonic() - run.start:.0f} s")
            print(summary[-1], file=file)
            runs.append(run)
    if unfinished := any(run.unfinished for run in runs):
        summary.append("Time ran out. To go on, repeat the command with --resume.")
    print("", *summary, f"Logs and results are in {options.out}", sep="\n")
    return 1 if any(run.failures for run in runs) else UNFINISHED * unfinished


if __name__ == "__main__":
    sys.exit(main())
