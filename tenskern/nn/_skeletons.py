"""From raw skeleton sequences to normalised bodies of one length, on any device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenskern.backend import get_config

TIMINGS, SCALES = ("repeat", "stretch", "motion"), ("axis", "body")
# Under timing="motion", the share of a body's progress that is time; the rest is distance moved.
_CLOCK = 0.1


def padded(x: Any, n_joints: int, n_coordinates: int, like: Tensor) -> Tensor:
    """Any form of batch as (batch, bodies, frames, joints, coordinates), padded with zeros."""
    tail = (n_joints, n_coordinates)
    dtype = torch.promote_types(like.dtype, torch.float32)

    def validated(name: str, item: Any, lead: str) -> Tensor:
        if isinstance(item, np.ndarray) and item.dtype.kind in "iuf":
            item = torch.from_numpy(item.astype(np.float64)).to(dtype)
        if not isinstance(item, Tensor) or item.is_complex():
            held = f" of {item.dtype}" if hasattr(item, "dtype") else ""
            raise TypeError(
                f"{name} must be a tensor or array of real numbers, got {type(item).__name__}"
                f"{held}; pass sequences of different lengths as a list of such arrays"
            )
        axes = 4 if lead else 3
        if item.ndim not in (axes, axes + 1) or item.shape[-2:] != tail or 0 in item.shape:
            raise ValueError(
                f"{name} has shape {tuple(item.shape)}, but must be ({lead}frames, {n_joints}, "
                f"{n_coordinates}) or ({lead}bodies, frames, {n_joints}, {n_coordinates}), with no "
                "empty axis; check n_joints and n_coordinates, and pass one sequence as [x]"
            )
        item = item.to(like.device, dtype)
        return item.unsqueeze(-4) if item.ndim == axes else item

    if not isinstance(x, list | tuple):
        batch = validated("x", x, "batch, ")
    elif not x:
        raise ValueError("x holds no sequences; pass at least one")
    else:
        items = [validated(f"x[{i}]", item, "") for i, item in enumerate(x)]
        bodies, frames = (max(item.shape[axis] for item in items) for axis in (0, 1))
        batch = items[0].new_zeros(len(items), bodies, frames, *tail)
        for i, item in enumerate(items):
            batch[i, : item.shape[0], : item.shape[1]] = item
    if torch.compiler.is_compiling() or not get_config().check_values:
        return batch
    if (bad := batch.isinf().flatten(1).any(1)).any():
        raise ValueError(f"x[{int(bad.nonzero()[0])}] holds infinity; mark missing joints with NaN")
    return batch


def normalised(
    batch: Tensor, n_frames: int, centre: int, timing: str, scale: str
) -> tuple[Tensor, Tensor]:
    """The (n, n_frames, joints, coordinates) bodies of a batch, and which (batch, bodies) they are.

    A frame that is all zeros or NaN is dropped, and so is a body without frames; a sequence
    without any body counts as one body at rest in the origin. A missing joint sits on the centre,
    and a missing centre at the mean of the other joints. Under a trace, where no shape may depend
    on values, bodies without frames are returned too, as zeros.
    """
    seen = ~batch.isnan().any(-1, keepdim=True)
    batch = torch.where(seen, batch, 0.0)
    occupied = (batch != 0).flatten(3).any(3)
    present = occupied.any(2)
    first = torch.arange(present.shape[1], device=batch.device) == 0
    present = present | (first & ~present.any(1, keepdim=True))
    x, seen, occupied = (
        each.flatten(0, 1) if torch.compiler.is_compiling() else each[present]
        for each in (batch, seen, occupied)
    )

    largest = x.detach().abs().amax((1, 2, 3), keepdim=True)
    x = x / largest.masked_fill(largest == 0, 1)  # so that differences cannot overflow
    middle = x.sum(2, keepdim=True) / seen.sum(2, keepdim=True).clamp(min=1)
    origin = torch.where(seen[:, :, centre, None], x[:, :, centre, None], middle)
    x = _retimed((x - origin) * seen, occupied, n_frames, timing)
    if timing == "motion" and n_frames > 2:
        x = _evenly_moving(x)
    if scale == "axis":
        reach = x.abs().amax((1, 2), keepdim=True)
    else:
        size = n_frames * x.shape[2] * x.shape[3]
        reach = 2 * torch.linalg.vector_norm(x, dim=(1, 2, 3), keepdim=True) / size**0.5
    # An axis that holds only rounding, as the depth of a flat figure does, is not blown up.
    return x / reach.clamp(min=1e-4), present


def _retimed(x: Tensor, occupied: Tensor, n_frames: int, timing: str) -> Tensor:
    """`n_frames` frames of each body, made of those that are `occupied`."""
    order = occupied.logical_not().to(torch.uint8).argsort(dim=1, stable=True)
    count = occupied.sum(1, keepdim=True).clamp(min=1)
    bodies = torch.arange(x.shape[0], device=x.device)[:, None]
    steps, span = torch.arange(n_frames, device=x.device), max(n_frames - 1, 1)

    def frames(indices: Tensor) -> Tensor:
        return x[bodies, order.gather(1, indices)]

    times = steps * (count - 1)  # in frames, times `span`: whole numbers round alike everywhere
    if timing == "repeat":
        return frames(torch.where(count < n_frames, steps % count, (times + span // 2) // span))
    share = (times % span).to(x.dtype)[:, :, None, None] / span
    return torch.lerp(frames(times // span), frames((times + span - 1) // span), share)


def _evenly_moving(x: Tensor) -> Tensor:
    """As many frames, spaced evenly along the path of each body's pose, so that pauses shrink."""
    count, poses = x.shape[1], x.flatten(2)
    wider = torch.cat([poses[:, :1], poses, poses[:, -1:]], 1)
    steps = (wider[:, 3:] - wider[:, :-3]).norm(dim=2)  # between sums of three, to damp jitter
    steps = (1 - _CLOCK) * steps / steps.sum(1, keepdim=True).clamp(min=1e-4) + _CLOCK / (count - 1)
    ends = steps.cumsum(1)
    wanted = torch.linspace(0, 1, count, dtype=x.dtype, device=x.device) * ends[:, -1:]
    index = torch.searchsorted(ends.detach(), wanted.detach()).clamp(max=count - 2)
    back = (ends.gather(1, index) - wanted) / steps.gather(1, index)
    bodies = torch.arange(x.shape[0], device=x.device)[:, None]
    return torch.lerp(x[bodies, index + 1], x[bodies, index], back[:, :, None, None])
