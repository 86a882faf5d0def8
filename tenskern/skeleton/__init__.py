"""Joint layouts, and the preprocessing of skeleton sequences. It runs on the host, in NumPy."""

from tenskern.skeleton._layout import Layout
from tenskern.skeleton._layouts import MSR_ACTION3D
from tenskern.skeleton._preprocess import preprocess

__all__ = ["MSR_ACTION3D", "Layout", "preprocess"]
