"""PyTorch modules on the library's operators. They work whatever TensorLy's backend is."""

from tenskern._utils import needs_extra as _needs_extra

with _needs_extra("torch", "tenskern.nn"):
    from tenskern.nn._descriptors import SCK, SCKPlus
    from tenskern.nn._head import KernelHead
    from tenskern.nn._nystroem import Nystroem
    from tenskern.nn._pooling import HigherOrderPooling
    from tenskern.nn._subspaces import ModeSubspaceLayer, SigmaNet, SumProductKernel
    from tenskern.nn._training import TrainedModel, load_model, train
    from tenskern.nn._uktl import UKTL

__all__ = [
    "SCK",
    "UKTL",
    "HigherOrderPooling",
    "KernelHead",
    "ModeSubspaceLayer",
    "Nystroem",
    "SCKPlus",
    "SigmaNet",
    "SumProductKernel",
    "TrainedModel",
    "load_model",
    "train",
]
