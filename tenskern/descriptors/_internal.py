"""What the packages above this one use of it, beyond its public names."""

from tenskern.descriptors._dck_plus import WINDOW_LENGTH
from tenskern.descriptors._modalities import JOINTS
from tenskern.descriptors._pivots import COORDINATES, TIME, Pivots
from tenskern.descriptors._sck_plus import WINDOW_LENGTHS
from tenskern.descriptors._sequences import WrongUnitError
from tenskern.descriptors._windows import host_features
