"""The joints that play a part in a layout: limbs, extremities and a hand's knuckles."""

from tenskern.skeleton._layout import Layout
from tenskern.skeleton._names import joint_keys


def limb_joints(layout: Layout) -> list[int]:
    """Elbows, hands (or else wrists), knees and feet (or else ankles); all, if few are named."""
    parts = [" ".join(sorted(key - {"left", "right"})) for key in joint_keys(layout.names)]
    wanted = {"elbow", "knee"}
    for end, nearer in (("hand", "wrist"), ("foot", "ankle")):
        wanted.add(end if end in parts else nearer)
    chosen = [joint for joint, part in enumerate(parts) if part in wanted]
    return chosen if len(chosen) >= 4 else list(range(len(parts)))


def trunk_joints(layout: Layout) -> tuple[int, ...]:
    """The left and right hip and then the left and right shoulder, or () if any is not named."""
    keys = joint_keys(layout.names)
    wanted = [{side, part} for part in ("hip", "shoulder") for side in ("left", "right")]
    found = [[joint for joint, key in enumerate(keys) if words <= key] for words in wanted]
    return tuple(joints[0] for joints in found) if all(found) else ()


def extremities(layout: Layout) -> list[int]:
    """The ends of the five longest branches, such as hands, feet and head, and their partners.

    Each one chosen is the joint that lies most bones beyond the branches chosen before it.
    """
    chains: dict[int, set[int]] = {layout.centre: set()}
    for near, far, _ in layout.walk():
        chains[far] = chains[near] | {far}
    partners, chosen, covered = layout.mirrored, set[int](), set[int]()
    while len(chosen) < 5 and (not chosen or len(covered) < len(chains) - 1):
        end = max(chains, key=lambda joint: len(chains[joint] - covered))
        chosen |= {end, partners[end]}
        covered |= chains[end] | chains[partners[end]]
    return sorted(chosen)


def hand_joints(layout: Layout) -> tuple[int, ...]:
    """The index and little fingers' knuckles, and then the fingertips, if this is one hand.

    It is one if it names both those fingers, and has no left and right side. Otherwise ().
    """
    words = [" ".join(key) for key in joint_keys(layout.names)]
    outwards = [far for _, far, _ in layout.walk()]
    index, little = (
        [joint for joint in outwards if any(name in words[joint] for name in names)]
        for names in (["index"], ["pinky", "pinkie", "little"])
    )
    if layout.hips is not None or not index or not little:
        return ()
    return index[0], little[0], *extremities(layout)
