"""What the packages above this one use of it, beyond its public names."""

from tenskern.skeleton._gaps import bridged, filled
from tenskern.skeleton._limbs import extremities, hand_joints, limb_joints
from tenskern.skeleton._lost import lost_joints
from tenskern.skeleton._names import joint_keys, joint_words, misplaced, words_of
from tenskern.skeleton._origin import lost_at_origin
from tenskern.skeleton._raw import _tracks, check_layout, main_track, occupied, validated
from tenskern.skeleton._tree import Tree, binary_unit
from tenskern.skeleton._turns import depth_axis, turned

__all__ = [
    "Tree",
    "_tracks",
    "binary_unit",
    "bridged",
    "check_layout",
    "depth_axis",
    "extremities",
    "filled",
    "hand_joints",
    "joint_keys",
    "joint_words",
    "limb_joints",
    "lost_at_origin",
    "lost_joints",
    "main_track",
    "misplaced",
    "occupied",
    "turned",
    "validated",
    "words_of",
]
