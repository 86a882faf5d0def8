"""Errors for optional dependencies that are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

# What each extra of setup.cfg installs. Naming these works wherever tenskern itself came from.
PACKAGES = {
    "cupy-cuda12": ["cupy-cuda12x>=14"],
    "dask": ["dask[array,distributed]>=2025.1", "zarr>=3.0.8"],
    "formats": ["c3d>=0.6", "h5py>=3.11", "openpyxl>=3.1", "pandas>=2.2.2", "pyarrow>=16"],
    "images": ["pillow>=10"],
    "jax": ["jax>=0.10,<0.11"],
    "plot": ["matplotlib>=3.9"],
    "torch": ["torch>=2.11,<2.14"],
}


class MissingExtraError(ModuleNotFoundError):
    """An optional dependency is absent; the message gives the command that installs it."""


@contextmanager
def needs_extra(extra: str, feature: str, *, note: str = "") -> Iterator[None]:
    """Wrap the imports that `feature` makes from the packages of `extra`."""
    try:
        yield
    except MissingExtraError:
        raise
    except ModuleNotFoundError as error:
        packages = " ".join(f'"{package}"' for package in PACKAGES[extra])
        raise MissingExtraError(
            f"{feature} needs {error.name or extra}, which is not installed; run pip install "
            f'{packages} (or, in a clone, pip install ".[{extra}]"){note}',
            name=error.name,
        ) from None
