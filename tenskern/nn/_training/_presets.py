"""Named sets of training options."""

from collections.abc import Mapping
from typing import Any

from tenskern._utils import check_choice
from tenskern.nn._training._options import TrainingOptions

# The paper's Section 5.1. It names no augmentation, and holds out no subjects.
_PAPER = TrainingOptions(
    model={
        "n_frames": 200,
        "timing": "repeat",
        "block_length": 30,
        "stride": 10,
        "channels": 16,
        "n_layers": 2,
        "n_heads": 4,
        "rank": 8,
        "n_pivots": 180,
    },
    epochs=60,
    batch_size=32,
    optimizer="sgd",
    learning_rate=0.1,
    momentum=0.9,
    weight_decay=1e-4,
    schedule="steps",
    milestones=(40, 50),
    refresh_every=5,
    refresh_size=2880,
)

# Tuned on MSR-Action3D, as docs/uktl.md tells. It holds out no subjects: small sets need them all.
_CPU = TrainingOptions(
    model={
        "n_frames": 32,
        "timing": "motion",
        "scale": "body",
        "motion_gain": 3.0,
        "block_length": 8,
        "stride": 4,
        "hidden": 64,
        "channels": 32,
        "n_layers": 1,
        "n_heads": 2,
        "n_triplets": 40,
        "dropout": 0.0,
        "centre_channels": True,
        "rank": [12, 8, 4],
        "n_pivots": 96,
        "bandwidth": 4.0,
        "label_smoothing": 0.1,
    },
    epochs=50,
    batch_size=16,
    optimizer="adamw",
    learning_rate=2e-3,
    weight_decay=0.05,
    schedule="cosine",
    warmup_epochs=2,
    max_grad_norm=1.0,
    refresh_every=5,
    refresh_size=512,
    bones=True,
    rotation=15.0,
    shear=0.15,
    crop=0.2,
    noise=0.005,
)

# Chosen on the training subjects of MSR-Action3D and the training views of Northwestern-UCLA.
# It does not mirror, since left and right may be different classes.
_ACCURATE = _CPU.changed(
    {
        "model": {
            "variant": "whitened",
            "inputs": ["joints", "bones", "velocities"],
            "block_length": 4,
            "stride": 2,
            "n_triplets": 20,
            "centre_channels": False,
        },
        "epochs": 30,
        "refresh_every": 0,
        "align": "sequence",
        "rotation": 30.0,
        "shear": 0.3,
        "crop": 0.3,
    }
)

PRESETS = {
    "cpu": _CPU,
    "accurate": _ACCURATE,
    "paper": _PAPER,
    "paper-kinetics": _PAPER.changed(
        {"model": {"n_layers": 4, "n_heads": 8}, "epochs": 80, "milestones": (50, 60)}
    ),
}


def recipe_for(preset: str, options: Mapping[str, Any]) -> TrainingOptions:
    """A preset with some options changed."""
    return PRESETS[check_choice("preset", preset, PRESETS)].changed(options)
