"""Readers of skeleton files and benchmark data sets, their protocols, and generated data."""

from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._benchmarks._florence import load_florence3d
from tenskern.datasets._benchmarks._kinetics import load_kinetics, read_kinetics
from tenskern.datasets._benchmarks._msr import load_msr_action3d
from tenskern.datasets._benchmarks._ntu import load_ntu, read_ntu
from tenskern.datasets._benchmarks._protocols import protocol_names, protocol_splits
from tenskern.datasets._benchmarks._pyskl import load_pyskl
from tenskern.datasets._benchmarks._ui_prmd import load_ui_prmd
from tenskern.datasets._benchmarks._utkinect import load_utkinect
from tenskern.datasets._formats._openpose import read_openpose
from tenskern.datasets._formats._timeline import Timeline
from tenskern.datasets._generated import make_actions
from tenskern.datasets._image_sets import ImageSets, load_image_sets
from tenskern.datasets._opened import open_sequences
from tenskern.datasets._recordings import Recordings, read_sequences

__all__ = [
    "ActionDataset",
    "ImageSets",
    "Recordings",
    "Timeline",
    "load_florence3d",
    "load_image_sets",
    "load_kinetics",
    "load_msr_action3d",
    "load_ntu",
    "load_pyskl",
    "load_ui_prmd",
    "load_utkinect",
    "make_actions",
    "open_sequences",
    "protocol_names",
    "protocol_splits",
    "read_kinetics",
    "read_ntu",
    "read_openpose",
    "read_sequences",
]
