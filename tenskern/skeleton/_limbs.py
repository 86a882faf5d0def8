"""The joints that DCK describes unless told otherwise."""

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
