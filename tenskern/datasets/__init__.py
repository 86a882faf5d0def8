"""Readers of benchmark data sets, their protocols, and generated data."""

from tenskern.datasets._actions import ActionDataset
from tenskern.datasets._generated import make_actions
from tenskern.datasets._msr import load_msr_action3d

__all__ = ["ActionDataset", "load_msr_action3d", "make_actions"]
