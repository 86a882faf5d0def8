"""What UKTL's encoder sees of each joint: its position, its bone's direction, its velocity."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tenskern._utils import check_choice, check_int

INPUTS = ("joints", "bones", "velocities")
# Bodies have a size of about 1. What is much smaller than this is rounding, and is not blown up.
_SMALLEST = 1e-4


def joint_inputs(
    bodies: Tensor, inputs: str | Sequence[str], parents: Sequence[int] | None, motion_gain: float
) -> Tensor:
    """(n, frames, joints, coordinates) bodies as their `inputs`, joined along the last axis."""
    parts = []
    for name in input_names(inputs):
        if name == "joints":
            parts.append(torch.lerp(bodies.mean(1, keepdim=True), bodies, motion_gain))
        elif name == "bones":
            parts.append(functional.normalize(bodies - bodies[:, :, parents], dim=3, eps=_SMALLEST))
        else:
            wider = torch.cat([bodies[:, :1], bodies, bodies[:, -1:]], 1)
            steps = (wider[:, 2:] - wider[:, :-2]).flatten(1)
            size = 2 * torch.linalg.vector_norm(steps, dim=1, keepdim=True) / steps.shape[1] ** 0.5
            parts.append((steps / size.clamp(min=_SMALLEST)).view_as(bodies))
    return torch.cat(parts, 3)


def input_names(inputs: str | Sequence[str]) -> Sequence[str]:
    """One name or several, as several."""
    return [inputs] if isinstance(inputs, str) else inputs


def checked_inputs(inputs: Any) -> str | list[str]:
    """A name from `INPUTS`, or a list of different ones."""
    if isinstance(inputs, str) or not isinstance(inputs, Sequence):
        return check_choice("inputs", inputs, INPUTS)
    names = [check_choice("each of inputs", name, INPUTS) for name in inputs]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"inputs is {names}, but must name one or more of {INPUTS}, each once")
    return names


def checked_parents(parents: Any, n_joints: int) -> list[int] | None:
    """A joint's index for each joint, or None."""
    if parents is None:
        return None
    if not isinstance(parents, Iterable):
        raise TypeError(f"parents must list each joint's parent, got {parents!r}")
    indices = [check_int("each of parents", joint, least=0) for joint in parents]
    if len(indices) != n_joints or max(indices) >= n_joints:
        raise ValueError(
            f"parents is {indices}, but must hold an index below {n_joints} for each of the "
            f"{n_joints} joints; the root is its own parent"
        )
    return indices
