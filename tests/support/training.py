"""A model and a data set small enough to train in a moment."""

from tenskern.datasets import make_actions

MODEL = {
    "n_frames": 8, "timing": "stretch", "block_length": 4, "stride": 2, "hidden": 8, "channels": 4,
    "n_layers": 1, "n_heads": 1, "n_triplets": 12, "rank": 2, "n_pivots": 6, "dropout": 0.1,
    "variant": "uktl",
}  # fmt: skip
# On the paper's preset, which is fixed, so that tuning the other changes no test.
OPTIONS = {
    "preset": "paper", "epochs": 2, "batch_size": 8, "optimizer": "adamw", "learning_rate": 0.01,
}  # fmt: skip
FLAGS = [
    *(f"--set={name}={value}" for name, value in MODEL.items()),
    *(f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()),
    "--no-progress",
]


def actions(n_subjects=5, seed=0):
    """Sequences, labels, subjects and the layout, for three actions that differ plainly."""
    data = make_actions(n_subjects=n_subjects, n_repeats=1, frames=(7, 12), seed=seed)
    kept = [i for i, label in enumerate(data.labels) if label in (5, 7, 8)]
    return [data.sequences[i] for i in kept], data.labels[kept], data.subjects[kept], data.layout
