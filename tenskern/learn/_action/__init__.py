"""`ActionClassifier`, from raw sequences to labels, segments and files.

A sequence passes through `_clips` (gaps, size, idle ends), `_camera` (viewpoint), `_views`
(descriptors), `_pivots` (distances to the training set) and `_machine` (scores).
"""

from tenskern.learn._action._classifier import ActionClassifier
from tenskern.learn._action._labels import encoded

__all__ = ["ActionClassifier", "encoded"]
