"""Print the accuracies of docs/uktl.md as Markdown, from runs of ``tenskern train``.

    python docs/scripts/uktl_tables.py DATA FOLDER [--dataset D] [--variants ...] [--seeds ...]

DATA holds the folders msr_action3d and ui_prmd. Each run leaves its checkpoint and its log in
FOLDER, and is skipped if the log is there, so several processes can share the work.
"""

import argparse
import io
import re
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from tenskern.cli._main import main as tenskern

VARIANTS = ["backbone", "kernel-pca", "tensor-pca", "ktl", "uktl"]


def run(options, dataset, variant, seed):
    """The test accuracy in percent, the CPU seconds and the parameters of one run."""
    log = options.folder / f"{dataset}-{variant}-{seed}.txt"
    if not log.exists():
        words = ["train", dataset, options.data / dataset.replace("-", "_"), "--no-progress"]
        words += ["--protocol", "odd-even", "--variant", variant, "--seed", seed]
        words += ["-o", log.with_suffix(".pt"), "--overwrite"]
        start = time.process_time()
        with redirect_stdout(io.StringIO()) as output:
            if tenskern(list(map(str, words))):
                raise SystemExit(f"the run of {log.stem} failed")
        log.write_text(f"{output.getvalue()}CPU time: {time.process_time() - start:.0f} s\n")
    patterns = r"test accuracy: ([\d.]+)%", r"CPU time: (\d+)", r"([\d,]+) parameters"
    return [float(re.search(x, log.read_text())[1].replace(",", "")) for x in patterns]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dataset", choices=["msr-action3d", "ui-prmd"], default="msr-action3d")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    seeds = ", ".join(map(str, options.seeds))
    print(f"| variant | mean (%) | seeds {seeds} | parameters | CPU time of a run |")
    print("|---|--:|--:|--:|--:|")
    for variant in options.variants:
        runs = [run(options, options.dataset, variant, seed) for seed in options.seeds]
        scores, seconds, parameters = np.transpose(runs)
        each = ", ".join(f"{score:.1f}" for score in scores)
        cells = f"{scores.mean():.1f} | {each} | {parameters[0]:,.0f} | {seconds.mean():.0f} s"
        print(f"| `{variant}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
