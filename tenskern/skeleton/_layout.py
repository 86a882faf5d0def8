"""Which joints a skeleton has, and how they are joined."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from tenskern._utils import check_int, check_positive
from tenskern.skeleton._names import OTHER_SIDE, joint_words


@dataclass(frozen=True)
class Layout:
    """The joints of a skeleton, as a tree of bones.

    Parameters
    ----------
    names
        One for each joint, in the order of a sequence's joint axis. ``left_*`` and ``right_*``
        names pair up, as do other spellings, such as ``HandLeft``, ``LHand`` and ``hand_l``.
    bones
        (parent, child) joint indices, in any order. They must join all joints. A list with loops,
        such as the connections that MediaPipe publishes for drawing, is reduced to a tree: each
        joint keeps the bone on its shortest way to the centre. A part that such a list leaves
        apart, as MediaPipe's does the face, is hung on the centre.
    centre
        The index of the joint that preprocessing moves to the origin.
    bone_lengths
        Reference lengths, one for each bone, or None: see `estimate_bone_lengths`.

    Examples
    --------
    >>> Layout(["wrist", "index", "middle"], {(0, 1), (1, 2), (0, 2)}, 0).bones
    ((0, 1), (0, 2))
    >>> Layout(["hip", "knee", "foot"], [(1, 2), (0, 1)], 0).walk()
    [(0, 1, 1), (1, 2, 0)]
    >>> Layout(["MidHip", "RHip", "LHip"], [(0, 1), (0, 2)], 0).mirrored
    (0, 2, 1)

    See Also
    --------
    estimate_bone_lengths, preprocess, mirror
    """

    names: Sequence[str]
    bones: Sequence[tuple[int, int]]
    centre: int
    bone_lengths: Sequence[float] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        names = tuple(self.names)
        if isinstance(self.names, str) or not names or len(set(names)) != len(names):
            raise ValueError(f"names must list each joint once, got {self.names!r}")
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "centre", self._joint("centre", self.centre))
        if not isinstance(self.bones, Iterable):
            raise TypeError(f"bones must be a list of (parent, child) pairs, got {self.bones!r}")
        bones = []
        for i, bone in enumerate(self.bones):
            if not hasattr(bone, "__len__") or len(bone) != 2:
                raise ValueError(f"bones[{i}] must be a (parent, child) pair, got {bone!r}")
            bones.append(tuple(self._joint(f"bones[{i}]", joint) for joint in bone))
        if isinstance(self.bones, Set):
            bones.sort()
        object.__setattr__(self, "bones", tuple(bones))
        if self.bone_lengths is not None:
            lengths = tuple(check_positive("each of bone_lengths", x) for x in self.bone_lengths)
            if len(lengths) != len(bones):
                raise ValueError(f"bone_lengths has {len(lengths)} entries for {len(bones)} bones")
            object.__setattr__(self, "bone_lengths", lengths)

        if _has_loop(bones):
            self._reduce_to_tree()
        if loose := [names[joint] for joint in self._unreached()]:
            raise ValueError(f"no chain of bones joins {', '.join(loose)} to the centre")

    @property
    def mirrored(self) -> tuple[int, ...]:
        """For each joint, its partner on the other side, or itself if it has none."""
        words = joint_words(self.names)
        partners = list(range(len(words)))
        for joint, name in enumerate(words):
            other = tuple(OTHER_SIDE.get(word, word) for word in name)
            if words.count(name) == words.count(other) == 1:
                partners[joint] = words.index(other)
        return tuple(partners)

    @property
    def hips(self) -> tuple[int, int] | None:
        """The left and right joints that tell which way the body faces.

        They are the hips or, failing those, the pair nearest to the centre. None if no joints pair.
        """
        partners, words = self.mirrored, joint_words(self.names)
        outwards = [self.centre, *(far for _, far, _ in self.walk())]
        lefts = [joint for joint in outwards if partners[joint] != joint and "left" in words[joint]]
        left = min(lefts, key=lambda joint: "hip" not in words[joint], default=None)
        return None if left is None else (left, partners[left])

    def walk(self) -> list[tuple[int, int, int]]:
        """(near joint, far joint, index in `bones`) for each bone, outwards from the centre."""
        steps, reached = [], [self.centre]
        for near in reached:
            for index, (a, b) in enumerate(self.bones):
                if near in (a, b) and (far := a + b - near) not in reached:
                    reached.append(far)
                    steps.append((near, far, index))
        return steps

    def _unreached(self) -> list[int]:
        reached = {self.centre, *(far for _, far, _ in self.walk())}
        return [joint for joint in range(len(self.names)) if joint not in reached]

    def _reduce_to_tree(self) -> None:
        """Hang the detached parts on the centre, and drop the bones that close loops."""
        listed, partners = {joint for bone in self.bones for joint in bone}, self.mirrored
        # Reference lengths cannot be made up for new bones, so with them nothing is hung.
        while self.bone_lengths is None and (apart := listed.intersection(self._unreached())):
            # Both sides are hung at once, so that the tree is its own mirror image.
            roots = sorted({min(apart), partners[min(apart)]} & apart)
            object.__setattr__(self, "bones", (*self.bones, *((self.centre, x) for x in roots)))
        kept = sorted(index for _, _, index in self.walk())
        object.__setattr__(self, "bones", tuple(self.bones[i] for i in kept))
        if self.bone_lengths is not None:
            object.__setattr__(self, "bone_lengths", tuple(self.bone_lengths[i] for i in kept))

    def _joint(self, name: str, index: int) -> int:
        if check_int(name, index, least=0) >= len(self.names):
            raise ValueError(f"{name} names joint {index}, but they end at {len(self.names) - 1}")
        return int(index)


def _has_loop(bones: Iterable[Sequence[int]]) -> bool:
    """Whether some bone joins two joints that earlier bones have joined already."""
    parts: dict[int, set[int]] = {}
    for a, b in bones:
        if b in parts.setdefault(a, {a}):
            return True
        joined = parts[a] | parts.get(b, {b})
        parts.update(dict.fromkeys(joined, joined))
    return False
