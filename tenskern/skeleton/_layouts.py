"""The layouts of known data sets.

Reference bone lengths are those of Vemulapalli, Arrate and Chellappa (CVPR 2014).
"""

from tenskern.skeleton._layout import Layout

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
# fmt: on
