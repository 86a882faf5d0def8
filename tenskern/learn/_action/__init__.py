"""`ActionClassifier`, from raw sequences to labels, segments and files.

`_inputs` hands a sequence to the preparation in `tenskern.skeleton`. `_recognizer` then takes it
through `_clips` (size, idle ends), `_camera` (viewpoint), `_views` (descriptors), `_pivots`
(distances to the training set) and `_scorer` (scores, and the choice of side).

`_takes` has the methods for untrimmed takes. Its `_stream` finds actions either by sliding windows
(`_detection`) or as runs (`_runs`) of the frames that `_frames` scores from their `_statistics`.
"""

from tenskern.learn._action._classifier import ActionClassifier
from tenskern.learn._action._labels import encoded, encoded_classes

__all__ = ["ActionClassifier", "encoded", "encoded_classes"]
