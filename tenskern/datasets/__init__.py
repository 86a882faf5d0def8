"""Readers of benchmark data sets, their protocols, and generated data."""

from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._florence import load_florence3d
from tenskern.datasets._generated import make_actions
from tenskern.datasets._msr import load_msr_action3d
from tenskern.datasets._protocols import protocol_names, protocol_splits
from tenskern.datasets._utkinect import load_utkinect

__all__ = [
    "ActionDataset",
    "load_florence3d",
    "load_msr_action3d",
    "load_utkinect",
    "make_actions",
    "protocol_names",
    "protocol_splits",
]
