"""scikit-learn estimators. They compute on any backend, and hold and return NumPy arrays.

`ActionClassifier` and the descriptors take skeleton sequences. For the others `X` is whatever the
kernel compares: (n, d, p) bases, (n, *shape) tensors, `ModeSubspaces`, or a list. With
``kernel="precomputed"``, `fit` takes ``k(train, train)`` and the other methods ``k(X, train)``.

A fitted kernel machine holds its kernel in `kernel_`, with the options bound. Unless they give a
bandwidth, that is fixed at the training set's median. The items that it compares new ones with are
in `X_fit_`. All but `KernelSVC` and `Nystroem` compute the kernel of float32 items in float64,
unless ``precision="single"`` is set or your function refuses it.
"""

from tenskern.learn._action import ActionClassifier
from tenskern.learn._dck import DCK, DCKPlus
from tenskern.learn._descriptors import SCK
from tenskern.learn._fusion import DescriptorScaler, make_fusion
from tenskern.learn._ggda import GGDA
from tenskern.learn._kernel_ridge import KernelRidge
from tenskern.learn._kmeans import IntrinsicKMeans, KernelKMeans
from tenskern.learn._lsh import KernelLSH
from tenskern.learn._means import NearestMean
from tenskern.learn._multilinear import MultilinearPCA
from tenskern.learn._neighbors import NeighborsClassifier
from tenskern.learn._nystroem import Nystroem
from tenskern.learn._pca import KernelPCA
from tenskern.learn._pooling import HigherOrderPooling
from tenskern.learn._ridge import OutOfCoreRidgeClassifier
from tenskern.learn._sck_plus import SCKPlus
from tenskern.learn._sparse import KernelSparseCoder, SparseCodingClassifier
from tenskern.learn._subspaces import ImageSetSubspaces, TensorSubspaces
from tenskern.learn._svm import KernelSVC
from tenskern.learn._tangent import TangentSpace
from tenskern.learn._tensor import TensorClassifier, TensorRegressor

__all__ = [
    "DCK",
    "GGDA",
    "SCK",
    "ActionClassifier",
    "DCKPlus",
    "DescriptorScaler",
    "HigherOrderPooling",
    "ImageSetSubspaces",
    "IntrinsicKMeans",
    "KernelKMeans",
    "KernelLSH",
    "KernelPCA",
    "KernelRidge",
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
    "TensorClassifier",
    "TensorRegressor",
    "TensorSubspaces",
    "make_fusion",
]

# A pickle names a class by its module, and only this one will never move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
