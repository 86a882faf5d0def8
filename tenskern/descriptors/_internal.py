"""What the packages above this one use of it, beyond its public names."""

from tenskern.descriptors._dck_plus import WINDOW_LENGTH
from tenskern.descriptors._displacements import (
    frame_pair_cost,
    lag_weights,
    over_frame_pairs,
    pair_moments,
)
from tenskern.descriptors._joint_pairs import Lags
from tenskern.descriptors._modalities import JOINTS
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sck_plus import WINDOW_LENGTHS, joined_moment
from tenskern.descriptors._windows import host_features
