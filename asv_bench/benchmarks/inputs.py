"""Seeded inputs."""

import os
from pathlib import Path

import numpy as np

from tenskern.datasets import load_msr_action3d, make_actions
from tenskern.skeleton import preprocess


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def msr_sized(count=557):
    """Preprocessed MSR-Action3D under TENSKERN_DATA, or else generated sequences of its size."""
    folder = Path(os.environ.get("TENSKERN_DATA", ""), "msr_action3d")
    if folder.is_dir():
        data = load_msr_action3d(folder)
    else:
        data = make_actions(n_repeats=7, frames=(20, 60), noise=0.005)
    sequences = preprocess(data.sequences[:557], data.layout)
    return [sequences[i % len(sequences)] for i in range(count)]


def ntu_sized(count):
    """Generated sequences of NTU RGB+D's size: 25 joints, and 40 to 130 frames."""
    data = make_actions(n_repeats=4, frames=(40, 130), noise=0.005)
    joints = [*range(20), 9, 10, 11, 12, 19]
    sequences = [x[:, joints] for x in preprocess(data.sequences, data.layout)]
    return [sequences[i % len(sequences)] for i in range(count)]
