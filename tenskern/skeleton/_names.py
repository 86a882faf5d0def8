"""Joints' names, whatever their spelling."""

import re
from collections.abc import Iterator, Sequence

Words = tuple[str, ...]

OTHER_SIDE = {"left": "right", "right": "left"}
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# A side, its mark in a name, and the other side's.
_MARKS = (
    ("left", "left", "right"), ("right", "right", "left"), ("left", "l", "r"), ("right", "r", "l"),
)  # fmt: skip


def words_of(name: str) -> Words:
    """("left", "hand") for left_hand, LeftHand and "Left hand"; ("l", "hand") for LHand."""
    return tuple(re.findall(r"[^\W_]+", _HUMP.sub(" ", str(name)).lower()))


def joint_words(names: Sequence[str]) -> list[Words]:
    """The words of each of one skeleton's names, with its side spelt out.

    LHip, l_hip, lhip and lefthip give ("left", "hip"), but only if the skeleton has the right hip
    too, spelt alike: the l of lowerback is no side.
    """
    words = [words_of(name) for name in names]
    known = set(words)
    return [next((full for full, partner in _readings(x) if partner in known), x) for x in words]


def joint_keys(names: Sequence[str]) -> list[frozenset[str]]:
    """For each name, what all spellings of that joint share."""
    return [frozenset(words) for words in joint_words(names)]


def misplaced(names: Sequence[str], others: Sequence[str]) -> str | None:
    """The first of `names` that `others` has too, in any spelling, but at another place."""
    known = joint_keys(others)
    for name, key, other in zip(names, joint_keys(names), known, strict=False):
        if key != other and key in known:
            return name
    return None


def _readings(words: Words) -> Iterator[tuple[Words, Words]]:
    """Each way to read a side into a name: the name spelt out, and its partner as written."""
    if words in (("l",), ("r",)) or OTHER_SIDE.keys() & words:
        return
    for i, word in enumerate(words):
        before, after = words[:i], words[i + 1 :]
        for side, mark, other in _MARKS:
            if word == mark:
                yield (*before, side, *after), (*before, other, *after)
            elif word.startswith(mark):
                stem = word.removeprefix(mark)
                yield (*before, side, stem, *after), (*before, other + stem, *after)
            if word != mark and word.endswith(mark):
                stem = word.removesuffix(mark)
                yield (*before, stem, side, *after), (*before, stem + other, *after)
