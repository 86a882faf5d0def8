"""Generated skeleton sequences, for demonstrations, tests and benchmarks."""

from typing import Any

import numpy as np

from tenskern._arrays import HostArray, Seed
from tenskern._engine import ensure_host_room
from tenskern._utils import check_int, check_number
from tenskern.datasets._actions import ActionDataset
from tenskern.skeleton import MSR_ACTION3D

# The direction of the bone that ends at each joint of the left side, at rest.
_REST = {
    "spine": (0, 1, 0),
    "neck": (0, 1, 0),
    "head": (0, 1, 0),
    "shoulder": (1, -0.2, 0),
    "hip": (1, -1, 0),
    "foot": (0, -0.3, -1),
}
_HANGING = (0.1, -1, 0)

# Each action turns some bones, and all beyond them: (end joint, axis, radians, repeats).
_ACTIONS = {
    "raise arm": [("right_elbow", 2, -2.4, 1)],
    "wave": [("right_elbow", 2, -1.9, 1), ("right_wrist", 2, -1.0, 3)],
    "punch": [("right_elbow", 0, 1.4, 1), ("right_wrist", 0, 1.1, 2)],
    "hammer": [("right_elbow", 0, 1.1, 1), ("right_wrist", 0, 1.1, 3)],
    "raise both arms": [("right_elbow", 2, -2.4, 1), ("left_elbow", 2, 2.4, 1)],
    "forward kick": [("right_knee", 0, 1.0, 1), ("right_ankle", 0, -0.8, 2)],
    "side kick": [("right_knee", 2, -0.8, 1)],
    "bow": [("spine", 0, -0.9, 1)],
}


def make_actions(
    *,
    n_subjects: int = 10,
    n_repeats: int = 3,
    frames: tuple[int, int] = (24, 64),
    noise: float = 0.03,
    seed: Seed = 0,
) -> ActionDataset:
    """Generate a stick figure with the MSR-Action3D joints doing eight actions.

    Subjects differ in size, place, heading and vigour; takes differ in length and timing.
    This is no recorded data, and accuracy on it says nothing about real actions.

    Parameters
    ----------
    n_subjects, n_repeats
        Each subject does each action `n_repeats` times.
    frames
        The least and the greatest length of a sequence.
    noise
        The standard deviation of the jitter on each coordinate, in metres.
    seed
        For ``numpy.random.default_rng``.

    See Also
    --------
    load_msr_action3d : Recorded sequences with the same joints.

    Examples
    --------
    >>> make_actions(n_subjects=2, n_repeats=1)
    ActionDataset(16 sequences, 8 actions, 2 subjects, 20 joints)
    """
    shortest = check_int("frames[0]", frames[0])
    longest = check_int("frames[1]", frames[1], least=shortest)
    noise, rng = check_number("noise", noise, least=0), np.random.default_rng(seed)
    count = check_int("n_subjects", n_subjects) * check_int("n_repeats", n_repeats) * len(_ACTIONS)
    needed = 8 * 3 * len(MSR_ACTION3D.names) * count * (shortest + longest) // 2
    cure = "lower n_subjects, n_repeats or frames"
    ensure_host_room(f"a data set of {count:,} sequences", needed, cure)
    sequences, keys = [], []
    for subject in range(1, n_subjects + 1):
        size, vigour = rng.uniform(0.75, 0.95), rng.uniform(0.7, 1.2)
        heading, place = rng.normal(0, 0.3), rng.normal((0, 0, 2.8), 0.2)
        for label, moves in enumerate(_ACTIONS.values(), 1):
            for repeat in range(1, n_repeats + 1):
                count = int(rng.integers(shortest, longest + 1))
                phase = np.linspace(0, 1, count) ** rng.uniform(0.7, 1.4)
                poses = _animate(moves, phase, vigour * rng.uniform(0.85, 1.15), heading)
                sequences.append(size * poses + place + rng.normal(0, noise, poses.shape))
                keys.append((label, subject, repeat))
    labels, subjects, _ = np.array(keys).T
    names = ["generated_a{:02}_s{:02}_e{:02}".format(*key) for key in keys]
    classes = dict(enumerate(_ACTIONS, 1))
    return ActionDataset(sequences, labels, subjects, MSR_ACTION3D, names, classes)


def _animate(moves: list[Any], phase: HostArray, vigour: float, heading: float) -> Any:
    from scipy.spatial.transform import Rotation

    layout = MSR_ACTION3D
    assert layout.bone_lengths is not None
    poses = np.zeros((len(phase), len(layout.names), 3))
    turns = {layout.centre: Rotation.from_rotvec((0, heading, 0)).as_matrix()}
    for near, far, index in layout.walk():
        name, turns[far] = layout.names[far], turns[near]
        for joint, axis, angle, repeats in moves:
            if joint == name:
                swing = vigour * angle * np.sin(np.pi * repeats * phase) ** 2
                turn = Rotation.from_rotvec(swing[:, None] * np.eye(3)[axis])
                turns[far] = turns[far] @ turn.as_matrix()
        side, _, part = name.rpartition("_")
        rest = np.array(_REST.get(part, _HANGING)) * (-1 if side == "right" else 1, 1, 1)
        bone = rest * layout.bone_lengths[index] / np.linalg.norm(rest)
        poses[:, far] = poses[:, near] + turns[far] @ bone
    return poses
