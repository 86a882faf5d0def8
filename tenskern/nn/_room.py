"""Refusing a layer that is too large, before anything is allocated."""

import torch

from tenskern._engine import TooLargeError, ensure_host_room, shown_size

_MOST_OUTPUTS = 2**28


def ensure_room(what: str, numbers: int, cure: str) -> None:
    """Refuse so many weights if they are to be made on the host, and it cannot hold them."""
    if torch.get_default_device().type == "cpu":
        ensure_host_room(what, numbers * torch.get_default_dtype().itemsize, cure)


def checked_width(width: int, cause: str, cure: str) -> int:
    """Refuse a layer whose output no batch, nor any layer after it, could hold."""
    if width > _MOST_OUTPUTS:
        raise TooLargeError(
            f"{cause} gives each sample {shown_size(4 * width)} of outputs in float32, and the "
            f"limit is {shown_size(4 * _MOST_OUTPUTS)}; {cure}"
        )
    return width
