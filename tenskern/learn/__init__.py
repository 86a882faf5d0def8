"""scikit-learn estimators. They compute on any backend, and hold and return NumPy arrays.

`ActionClassifier` and the descriptors take skeleton sequences. For the others `X` is whatever the
kernel takes: (n, d, p) bases, (n, *shape) tensors, `ModeSubspaces`, or a list. These parameters
mean the same wherever they appear:

kernel
    A callable ``k(X, Y)`` that returns a Gram matrix; an embedding of `grassmann_kernel`
    ("projection", "binet-cauchy", "plucker", "geometric-mean"); a tensor kernel ("sum-product",
    "sum", "product", "dusk"); or "precomputed", with which `fit` takes ``k(train, train)`` and
    the other methods ``k(X, train)``.
kernel_params
    The kernel's options, such as ``{"kind": "rbf", "bandwidth": "median"}``. A median bandwidth
    is measured on the training set, and fixed in the fitted `kernel_`.
repair
    What to do where the kernel is less definite than the estimator needs. None warns. "clip"
    and "flip" repair the Gram matrix as `repair_gram` does, and the rows of new items with it.
backend, device
    Where the kernels and the geometry are computed: by default on the active backend, and on
    the device that `X` is on. Name the backend when using ``n_jobs``, since worker processes
    start on NumPy. The solvers run on the host.

A fitted kernel machine holds its kernel, with the options bound, in `kernel_`, and the items that
it compares new ones with in `X_fit_`.
"""

from tenskern.learn._action import ActionClassifier
from tenskern.learn._descriptors import DCK, SCK, DCKPlus
from tenskern.learn._fusion import DescriptorScaler, make_fusion
from tenskern.learn._ggda import GGDA
from tenskern.learn._kmeans import IntrinsicKMeans, KernelKMeans
from tenskern.learn._lsh import KernelLSH
from tenskern.learn._means import NearestMean
from tenskern.learn._multilinear import MultilinearPCA
from tenskern.learn._neighbors import NeighborsClassifier
from tenskern.learn._nystroem import Nystroem
from tenskern.learn._pca import KernelPCA
from tenskern.learn._ridge import OutOfCoreRidgeClassifier
from tenskern.learn._sck_plus import SCKPlus
from tenskern.learn._sparse import KernelSparseCoder, SparseCodingClassifier
from tenskern.learn._subspaces import ImageSetSubspaces, TensorSubspaces
from tenskern.learn._svm import KernelSVC
from tenskern.learn._tangent import TangentSpace

__all__ = [
    "DCK",
    "GGDA",
    "SCK",
    "ActionClassifier",
    "DCKPlus",
    "DescriptorScaler",
    "ImageSetSubspaces",
    "IntrinsicKMeans",
    "KernelKMeans",
    "KernelLSH",
    "KernelPCA",
    "KernelSVC",
    "KernelSparseCoder",
    "MultilinearPCA",
    "NearestMean",
    "NeighborsClassifier",
    "Nystroem",
    "OutOfCoreRidgeClassifier",
    "SCKPlus",
    "SparseCodingClassifier",
    "TangentSpace",
    "TensorSubspaces",
    "make_fusion",
]

# A pickle names a class by its module, and only this one will never move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
