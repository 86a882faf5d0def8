"""The layouts of known data sets and trackers.

Reference bone lengths are those of Vemulapalli, Arrate and Chellappa (CVPR 2014).
"""

from tenskern.skeleton._layout import Layout


def _sides(*parts: str) -> list[str]:
    """The left side's parts, then the right side's."""
    return [f"{side}_{part}" for side in ("left", "right") for part in parts]


def _pairs(*parts: str) -> list[str]:
    """Each part, left and then right."""
    return [name for part in parts for name in _sides(part)]


_KINECT_LIMBS = [
    *_sides("shoulder", "elbow", "wrist", "hand"),
    *_sides("hip", "knee", "ankle", "foot"),
]

# fmt: off
MSR_ACTION3D = Layout(
    names=[
        "left_shoulder", "right_shoulder", "neck", "spine", "left_hip", "right_hip", "hip_centre",
        "left_elbow", "right_elbow", "left_wrist", "right_wrist", "left_hand", "right_hand",
        "left_knee", "right_knee", "left_ankle", "right_ankle", "left_foot", "right_foot", "head",
    ],
    bones=[
        (6, 3), (3, 2), (2, 19), (2, 0), (2, 1), (0, 7), (1, 8), (7, 9), (8, 10), (9, 11),
        (10, 12), (6, 4), (6, 5), (4, 13), (5, 14), (13, 15), (14, 16), (15, 17), (16, 18),
    ],
    centre=6,
    bone_lengths=[
        0.2062, 0.2777, 0.2535, 0.2075, 0.2075, 0.2684, 0.2684, 0.2898, 0.2898, 0.0683,
        0.0683, 0.1882, 0.1882, 0.5764, 0.5726, 0.427, 0.427, 0.1684, 0.1684,
    ],
)

KINECT_V1 = Layout(
    names=["hip_centre", "spine", "shoulder_centre", "head", *_KINECT_LIMBS],
    bones=[
        (0, 1), (1, 2), (2, 3), (2, 4), (2, 8), (4, 5), (8, 9), (5, 6), (9, 10), (6, 7),
        (10, 11), (0, 12), (0, 16), (12, 13), (16, 17), (13, 14), (17, 18), (14, 15), (18, 19),
    ],
    centre=0,
    bone_lengths=[
        0.0686, 0.3407, 0.1973, 0.1636, 0.1635, 0.2658, 0.2658, 0.237, 0.237, 0.0827,
        0.0827, 0.0748, 0.0748, 0.3898, 0.3898, 0.3339, 0.3339, 0.0936, 0.0936,
    ],
)

FLORENCE3D = Layout(
    names=[
        "head", "neck", "torso",
        *_sides("shoulder", "elbow", "wrist"), *_sides("hip", "knee", "ankle"),
    ],
    bones=[
        (2, 1), (1, 0), (1, 3), (1, 6), (3, 4), (6, 7), (4, 5), (7, 8), (2, 9), (2, 12),
        (9, 10), (12, 13), (10, 11), (13, 14),
    ],
    centre=2,
    bone_lengths=[
        0.2042, 0.2534, 0.1568, 0.1568, 0.2668, 0.2668, 0.3139, 0.3139, 0.2258, 0.2258,
        0.4376, 0.4376, 0.4058, 0.4058,
    ],
)

NTU_RGBD = Layout(
    names=[
        "spine_base", "spine_mid", "neck", "head", *_KINECT_LIMBS, "spine_shoulder",
        *_sides("hand_tip", "thumb"),
    ],
    bones=[
        (0, 1), (1, 20), (20, 2), (2, 3), (20, 4), (20, 8), (4, 5), (8, 9), (5, 6), (9, 10),
        (6, 7), (10, 11), (7, 21), (11, 23), (7, 22), (11, 24), (0, 12), (0, 16), (12, 13),
        (16, 17), (13, 14), (17, 18), (14, 15), (18, 19),
    ],
    centre=0,
)

UI_PRMD = Layout(
    names=[
        "waist", "spine", "chest", "neck", "head", "head_tip",
        *_sides("collar", "shoulder", "elbow", "wrist"), *_sides("hip", "knee", "ankle", "foot"),
    ],
    bones=[
        (0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (2, 6), (6, 7), (7, 8), (8, 9), (2, 10), (10, 11),
        (11, 12), (12, 13), (0, 14), (14, 15), (15, 16), (16, 17), (0, 18), (18, 19), (19, 20),
        (20, 21),
    ],
    centre=0,
)

# The nose is COCO's only joint on the midline, so only a tree rooted there is its own mirror image.
COCO17 = Layout(
    names=["nose", *_pairs("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")],
    bones=[
        (0, 1), (0, 2), (1, 3), (2, 4), (0, 5), (0, 6), (5, 7), (6, 8), (7, 9), (8, 10),
        (5, 11), (6, 12), (11, 13), (12, 14), (13, 15), (14, 16),
    ],
    centre=0,
)

_OPENPOSE_TOP = [
    "nose", "neck", "right_shoulder", "right_elbow", "right_wrist",
    "left_shoulder", "left_elbow", "left_wrist",
]
_OPENPOSE_LEGS_AND_FACE = [
    "right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle",
    "right_eye", "left_eye", "right_ear", "left_ear",
]
_OPENPOSE_TOP_BONES = [(1, 0), (1, 2), (2, 3), (3, 4), (1, 5), (5, 6), (6, 7)]

OPENPOSE18 = Layout(
    names=[*_OPENPOSE_TOP, *_OPENPOSE_LEGS_AND_FACE],
    bones=[
        *_OPENPOSE_TOP_BONES, (1, 8), (8, 9), (9, 10), (1, 11), (11, 12), (12, 13),
        (0, 14), (0, 15), (14, 16), (15, 17),
    ],
    centre=1,
)

OPENPOSE25 = Layout(
    names=[
        *_OPENPOSE_TOP, "mid_hip", *_OPENPOSE_LEGS_AND_FACE,
        *_sides("big_toe", "small_toe", "heel"),
    ],
    bones=[
        (8, 1), *_OPENPOSE_TOP_BONES, (8, 9), (9, 10), (10, 11), (8, 12), (12, 13), (13, 14),
        (0, 15), (0, 16), (15, 17), (16, 18), (14, 19), (19, 20), (14, 21), (11, 22), (22, 23),
        (11, 24),
    ],
    centre=8,
)

# As in COCO17, the nose is the only joint on the midline.
MEDIAPIPE_POSE = Layout(
    names=[
        "nose", *_sides("eye_inner", "eye", "eye_outer"), *_pairs("ear"), "mouth_left",
        "mouth_right", *_pairs("shoulder", "elbow", "wrist", "pinky", "index", "thumb"),
        *_pairs("hip", "knee", "ankle", "heel", "foot_index"),
    ],
    bones=[
        (0, 1), (1, 2), (2, 3), (3, 7), (0, 4), (4, 5), (5, 6), (6, 8), (0, 9), (0, 10), (0, 11),
        (0, 12), (11, 13), (12, 14), (13, 15), (14, 16), (15, 17), (16, 18), (15, 19), (16, 20),
        (15, 21), (16, 22), (11, 23), (12, 24), (23, 25), (24, 26), (25, 27), (26, 28), (27, 29),
        (28, 30), (27, 31), (28, 32),
    ],
    centre=0,
)

MEDIAPIPE_HAND = Layout(
    names=[
        "wrist", "thumb_cmc", "thumb_mcp", "thumb_ip", "thumb_tip",
        *(
            f"{finger}_{joint}"
            for finger in ("index_finger", "middle_finger", "ring_finger", "pinky")
            for joint in ("mcp", "pip", "dip", "tip")
        ),
    ],
    bones=[(0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, 21)],
    centre=0,
)

# The pose's joints, then the left hand's and the right's. Each hand hangs from the pose's wrist.
MEDIAPIPE_HOLISTIC = Layout(
    names=[*MEDIAPIPE_POSE.names, *_sides(*(f"hand_{name}" for name in MEDIAPIPE_HAND.names))],
    bones=[
        *MEDIAPIPE_POSE.bones, (15, 33), (16, 54),
        *((first + a, first + b) for first in (33, 54) for a, b in MEDIAPIPE_HAND.bones),
    ],
    centre=0,
)
# fmt: on
