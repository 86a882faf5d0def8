"""Print the accuracies of docs/uktl.md as Markdown.

    python docs/scripts/uktl_tables.py DATA FOLDER [--dataset D] [--preset P] [--variants ...]

DATA holds the folders msr_action3d, ui_prmd and nucla. The last has one file, nucla.npz, with
all frames as `millimetres` (frames, 20, 3) and each sequence's `lengths`, `labels` and `views`.
Each run leaves its checkpoint and its result in FOLDER, and is skipped if the result is there, so
several processes can share the work.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from tenskern.datasets import load_msr_action3d, load_ui_prmd
from tenskern.nn import train
from tenskern.skeleton import KINECT_V1

LOADERS = {"msr-action3d": load_msr_action3d, "ui-prmd": load_ui_prmd}
VARIANTS = {
    "cpu": ["backbone", "kernel-pca", "tensor-pca", "ktl", "uktl"],
    "accurate": ["whitened"],
}


def load(dataset, root):
    """The sequences, their labels, the layout, and which sequences are the test's."""
    folder = root / dataset.replace("-", "_")
    if dataset in LOADERS:
        data = LOADERS[dataset](folder)
        return data.sequences, data.labels, data.layout, data.subjects % 2 == 0
    with np.load(folder / "nucla.npz") as data:
        sequences = np.split(data["millimetres"] / 1000, np.cumsum(data["lengths"])[:-1])
        return sequences, data["labels"], KINECT_V1, data["views"] == 3


def run(options, variant, seed):
    """The test accuracy in percent, the CPU seconds and the parameters of one run."""
    result = options.folder / f"{options.dataset}-{options.preset}-{variant}-{seed}.json"
    if not result.exists():
        sequences, labels, layout, tested = load(options.dataset, options.data)
        training, test = ([sequences[i] for i in np.flatnonzero(x)] for x in (~tested, tested))
        start = time.process_time()
        trained = train(
            training,
            labels[~tested],
            layout,
            preset=options.preset,
            model={"variant": variant},
            seed=seed,
            checkpoint=result.with_suffix(".pt"),
            overwrite=True,
        )
        accuracy = 100 * np.mean(trained.predict(test) == labels[tested])
        parameters = sum(x.numel() for x in trained.model.parameters())
        result.write_text(json.dumps([accuracy, time.process_time() - start, parameters]))
    return json.loads(result.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dataset", choices=[*LOADERS, "nucla"], default="msr-action3d")
    parser.add_argument("--preset", choices=VARIANTS, default="cpu")
    parser.add_argument("--variants", nargs="+", help="default: those of the preset's rows")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    seeds = ", ".join(map(str, options.seeds))
    print(f"| variant | mean (%) | seeds {seeds} | parameters | CPU time of a run |")
    print("|---|--:|--:|--:|--:|")
    for variant in options.variants or VARIANTS[options.preset]:
        runs = [run(options, variant, seed) for seed in options.seeds]
        scores, seconds, parameters = np.transpose(runs)
        each = ", ".join(f"{score:.1f}" for score in scores)
        cells = f"{scores.mean():.1f} | {each} | {parameters[0]:,.0f} | {seconds.mean():.0f} s"
        print(f"| `{variant}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
