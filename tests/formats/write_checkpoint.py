"""Writes the checkpoint that this release's format is held to, and what it predicts.

Run from the repository's root as ``python -m tests.formats.write_checkpoint``. A released
version's files are never written again: later releases must go on reading them.
Each .pickle is the model of the checkpoint beside it, as that version's release pickled it.
"""

import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np

from tenskern.nn import load_model, train
from tenskern.nn._training._checkpoint import FORMAT_VERSION
from tenskern.skeleton import Layout
from tests.support.training import MODEL, OPTIONS

FOLDER = Path(__file__).parent
NAMES = ["spine", "head", "left_hip", "right_hip", "left_foot", "right_foot"]
LAYOUT = Layout(NAMES, [(0, 1), (0, 2), (0, 3), (2, 4), (3, 5)], 0)
NEW_IN_VERSION_2 = {"variant": "whitened", "inputs": ["joints", "bones", "velocities"]}


def run(sequences, file, model=(), **more):
    """Two epochs on eight (bodies, frames, 6, 3) sequences."""
    return train(
        list(sequences),
        [3, 7] * 4,
        LAYOUT,
        groups=[1, 1, 2, 2, 3, 3, 4, 4],
        class_names={3: "sit", 7: "stand"},
        checkpoint=file,
        model=MODEL | {"n_pivots": 4} | dict(model),
        **OPTIONS | {"validation": 0.25, "bones": True, "align": "sequence", "rotation": 10},
        **more,
    )


def stop(record):
    raise KeyboardInterrupt


def main():
    if (file := FOLDER / f"checkpoint_v{FORMAT_VERSION}.pt").exists():
        return
    sequences = np.random.default_rng(0).normal(size=(8, 2, 9, 6, 3)).astype("float32")
    sequences[::2, 1] = sequences[1, 0, 4, 5] = np.nan
    with suppress(KeyboardInterrupt):
        run(sequences, file, NEW_IN_VERSION_2, overwrite=True, callback=stop)
    expected = load_model(file).predict_proba(sequences)
    np.savez(file.with_suffix(".npz"), sequences=sequences, probabilities=expected)
    file.with_suffix(".pickle").write_bytes(pickle.dumps(load_model(file), protocol=4))


if __name__ == "__main__":
    main()
