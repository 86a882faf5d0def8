"""Seeded inputs."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from tenskern.datasets import load_msr_action3d, make_actions
from tenskern.skeleton import preprocess

LIMBS = [7, 8, 11, 12, 13, 14, 17, 18]  # elbows, hands, knees and feet


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def bases(*shape):
    return np.linalg.qr(normal(*shape))[0]


def near_bases(*shape):
    """About a radian from one centre."""
    side, rank = shape[-2:]
    return np.linalg.qr(np.eye(side, rank) + 0.5 * normal(*shape) / side**0.5)[0]


def moments(count, order, side):
    """Super-symmetric tensors of order 2 or 3, each the mean over 49 vectors."""
    x = normal(count, 49, side)
    if order == 2:
        return x.swapaxes(1, 2) @ x / 49
    return np.array([(v.T[:, None] * v.T) @ v for v in x]) / 49


def msr_folder():
    """Where MSR-Action3D is, or None."""
    folder = Path(os.environ.get("TENSKERN_DATA", ""), "msr_action3d")
    return folder if folder.is_dir() else None


@cache
def _msr():
    if folder := msr_folder():
        data = load_msr_action3d(folder)
    else:
        data = make_actions(n_repeats=7, frames=(20, 60), noise=0.005)
    raw = data.sequences[:557]
    return preprocess(raw, data.layout), [np.nan_to_num(x[:, LIMBS]) for x in raw]


def msr_sized(count=557):
    """Preprocessed MSR-Action3D under TENSKERN_DATA, or else generated sequences of its size."""
    return _cycled(_msr()[0], count)


def msr_limbs(count=557):
    """Eight joints of the same sequences, uncentred, as DCK takes them."""
    return _cycled(_msr()[1], count)


def msr_tensors(count=557):
    """MSR-Action3D as (24, 20, 3) tensors under TENSKERN_DATA, or else `msr_sized`, resampled."""
    file = Path(os.environ.get("TENSKERN_DATA", ""), "tensors", "msr_action3d.npz")
    if file.is_file():
        return np.stack(_cycled(np.load(file)["X"].astype(float), count))
    return np.stack([x[np.linspace(0, len(x) - 1, 24).astype(int)] for x in msr_sized(count)])


def ntu_sized(count):
    """Generated sequences of NTU RGB+D's size: 25 joints, and 40 to 130 frames."""
    data = make_actions(n_repeats=4, frames=(40, 130), noise=0.005)
    joints = [*range(20), 9, 10, 11, 12, 19]
    return _cycled([x[:, joints] for x in preprocess(data.sequences, data.layout)], count)


def _cycled(items, count):
    return [items[i % len(items)] for i in range(count)]
