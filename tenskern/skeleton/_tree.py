"""A layout's bones as arrays."""

from typing import Any

import numpy as np

from tenskern._arrays import HostArray
from tenskern.skeleton._layout import Layout
from tenskern.skeleton._raw import check_layout


class Tree:
    """The bones, outwards from the centre: `near` and `far` joints, and `index` in the layout.

    `chains` is (joints, bones), with ones for the bones between the centre and each joint.
    """

    def __init__(self, layout: Layout) -> None:
        check_layout(layout)
        self.centre = layout.centre
        self.near, self.far, self.index = np.array(layout.walk(), dtype=int).reshape(-1, 3).T
        self.chains = np.zeros((len(layout.names), len(self.far)))
        for step, (near, far) in enumerate(zip(self.near, self.far, strict=True)):
            self.chains[far] = self.chains[near]
            self.chains[far, step] = 1

    def bones(self, poses: HostArray) -> tuple[Any, Any]:
        """The (frames, bones, coordinates) vectors and their (frames, bones) lengths."""
        vectors = poses[:, self.far] - poses[:, self.near]
        return vectors, np.sqrt(np.einsum("fbc,fbc->fb", vectors, vectors))

    def reach(self, lengths: HostArray) -> float:
        """The longest chain of bones from the centre: no joint can be farther from it."""
        return float((self.chains @ lengths).max())

    def size(self, poses: HostArray) -> float:
        """The `reach` of (frames, joints, coordinates) without gaps, at median bone lengths."""
        return self.reach(np.median(self.bones(poses)[1], axis=0))


def binary_unit(poses: HostArray) -> float:
    """A power of two near the largest magnitude. Dividing by it is exact; squares stay finite."""
    return float(np.ldexp(0.5, np.frexp(np.nanmax(np.abs(poses)))[1]))
