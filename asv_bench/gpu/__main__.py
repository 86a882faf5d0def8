"""Prove tenskern on this machine's GPUs, and write the CPU-against-GPU table.

smoke (a minute) calls every operator family and classifies actions on each target; tests (eight
minutes at most) runs the device tests; times (likewise) writes OUT/table.md. A failure stops
nothing else, and makes the exit code 1.
"""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

from . import stages

STAGES = {"smoke": stages.smoke, "tests": stages.tests, "times": stages.times}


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
        "--stage", action="append", choices=STAGES, help="run this stage, and not all three"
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
    options = parse(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    # The stages' processes share the GPU, and JAX would take three quarters of it at once.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ["TENSKERN_EMULATE"] = str(int(options.rehearse))
    if options.rehearse:
        os.environ |= {"TENSKERN_BENCH_SCALE": "0.01", "CUDA_VISIBLE_DEVICES": ""}
    summary, failed = [], False
    for name in dict.fromkeys(options.stage or STAGES):
        with (options.out / f"{name}.log").open("w", encoding="utf-8") as file:
            run = stages.Run(options.out.resolve(), file, options.rehearse, options.target)
            run.say(f"== {name}{', emulated' * options.rehearse}")
            try:
                STAGES[name](run)
            except Exception:
                run.fail(name, traceback.format_exc())
            outcome = f"FAILED ({', '.join(run.failures[:3])})" if run.failures else "passed"
            summary.append(f"{name}: {outcome} in {time.monotonic() - run.start:.0f} s")
            print(summary[-1], file=file)
            failed |= bool(run.failures)
    print("", *summary, f"Logs and results are in {options.out}", sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
