"""What the packages above this one use of it, beyond its public names."""

from tenskern.skeleton._confidences import holds_confidences, may_be_confidences
from tenskern.skeleton._gaps import bridged, filled
from tenskern.skeleton._limbs import extremities, hand_joints, limb_joints, trunk_joints
from tenskern.skeleton._lost import lost_joints
from tenskern.skeleton._names import joint_keys, joint_words, misplaced, words_of
from tenskern.skeleton._preparation import (
    bodies_of,
    clean_sequences,
    count_coordinates,
    lost_as_nan,
    main_actor,
    main_track,
    voters,
    without_confidences,
)
from tenskern.skeleton._raw import Poses, check_layout, occupied, validated
from tenskern.skeleton._transforms import mirrored, resampled
from tenskern.skeleton._tree import Tree, binary_unit
from tenskern.skeleton._vertical import (
    check_vertical,
    depth_axis,
    ground_axes,
    turned,
    vertical_axis,
)

__all__ = [
    "Poses",
    "Tree",
    "binary_unit",
    "bodies_of",
    "bridged",
    "check_layout",
    "check_vertical",
    "clean_sequences",
    "count_coordinates",
    "depth_axis",
    "extremities",
    "filled",
    "ground_axes",
    "hand_joints",
    "holds_confidences",
    "joint_keys",
    "joint_words",
    "limb_joints",
    "lost_as_nan",
    "lost_joints",
    "main_actor",
    "main_track",
    "may_be_confidences",
    "mirrored",
    "misplaced",
    "occupied",
    "resampled",
    "trunk_joints",
    "turned",
    "validated",
    "vertical_axis",
    "voters",
    "without_confidences",
    "words_of",
]
