"""Joint layouts, and the preprocessing of skeleton sequences. It runs on the host, in NumPy."""

from tenskern.skeleton._layout import Layout
from tenskern.skeleton._layouts import (
    COCO17,
    FLORENCE3D,
    KINECT_V1,
    MEDIAPIPE_HAND,
    MEDIAPIPE_HOLISTIC,
    MEDIAPIPE_POSE,
    MSR_ACTION3D,
    NTU_RGBD,
    OPENPOSE18,
    OPENPOSE25,
    UI_PRMD,
)
from tenskern.skeleton._preprocess import estimate_bone_lengths, preprocess
from tenskern.skeleton._transforms import mirror, resample, split_bodies, temporal_blocks

__all__ = [
    "COCO17",
    "FLORENCE3D",
    "KINECT_V1",
    "MEDIAPIPE_HAND",
    "MEDIAPIPE_HOLISTIC",
    "MEDIAPIPE_POSE",
    "MSR_ACTION3D",
    "NTU_RGBD",
    "OPENPOSE18",
    "OPENPOSE25",
    "UI_PRMD",
    "Layout",
    "estimate_bone_lengths",
    "mirror",
    "preprocess",
    "resample",
    "split_bodies",
    "temporal_blocks",
]

Layout.__module__ = __name__  # a pickle names a class by its module, and this one will never move
