"""Moving arrays to and from the active backend."""

import numpy as np
from tensorly.cp_tensor import CPTensor
from tensorly.tucker_tensor import TuckerTensor

from tenskern._arrays import Array, ArrayLike, ops, primitives, using_backend
from tenskern._engine import library_of, validate


def to_backend(x: ArrayLike, *, device: str | None = None) -> Array:
    """Host data as an array of the active backend.

    Unlike ``tl.tensor``, it keeps float64 exact and takes the same arguments on every backend.

    Parameters
    ----------
    x : NumPy array or numbers
        Integers become float64.
    device : str, optional
        "cpu", "cuda" or "cuda:1", for example; by default the backend's own default.

    Returns
    -------
    An array of the shape of `x`.

    See Also
    --------
    to_numpy : The way back.

    Examples
    --------
    >>> to_backend([1, 2])
    array([1., 2.])
    """
    if library_of(x) not in (None, "numpy"):
        raise TypeError("x must be a NumPy array or numbers; call to_numpy on it first")
    with using_backend("numpy"):
        call, (host,) = validate(x=x)
        host = call.finish(host)
    return ops.from_numpy(host, ops.find_device(device))


def to_numpy(x: ArrayLike) -> Array:
    """An array of any backend as a NumPy array, whichever backend is active.

    Parameters
    ----------
    x : array, TuckerTensor or CPTensor
        On any device. The result has no gradient and may share its memory. bfloat16 gives float32.

    See Also
    --------
    to_backend : The way there.

    Examples
    --------
    >>> to_numpy([1.0, 2.0])
    array([1., 2.])
    """
    if isinstance(x, CPTensor | TuckerTensor):
        with using_backend(library_of(x[1][0]) or "numpy"):
            (x,) = validate(x=x)[1]
    backend = library_of(x)
    return np.asarray(x) if backend is None else primitives(backend).to_numpy(x)


def synchronize(device: str | None = None) -> None:
    """Wait until a device has done all its work, as a timer must.

    Parameters
    ----------
    device : str, optional
        "cpu", "cuda" or "cuda:1", for example; by default the backend's own default.

    See Also
    --------
    to_backend : Puts data on a device.

    Examples
    --------
    >>> synchronize("cpu")
    """
    ops.synchronize(ops.find_device(device))
