"""Descriptors, Gram matrices and features that are larger than memory, or than one machine.

The ``lazy_*`` functions say what to compute. `LazyMatrix.store` streams it to disk, in this
process or on a Dask cluster, and resumes after an interruption; `LazyMatrix.to_dask` makes it a
Dask array. `tenskern.learn.OutOfCoreRidgeClassifier` trains on the stored result. `fit_stored`
fits a model of tensors to a stored array.
"""

from tenskern.distributed._descriptors import lazy_descriptors
from tenskern.distributed._gram import lazy_gram, lazy_nystroem_features
from tenskern.distributed._lazy import LazyMatrix
from tenskern.distributed._stored import StoredMatrix
from tenskern.distributed._tensors import fit_stored

__all__ = [
    "LazyMatrix",
    "StoredMatrix",
    "fit_stored",
    "lazy_descriptors",
    "lazy_gram",
    "lazy_nystroem_features",
]
