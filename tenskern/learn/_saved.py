"""What the commands ``fit`` and ``predict`` ask of a model."""

import os
from typing import Any, Self

from tenskern._arrays import Array, ItemsLike
from tenskern.learn._base import BackendEstimator
from tenskern.learn._stored import load_estimator, save_estimator


class SavedModel(BackendEstimator):
    """An estimator with a model file. ``SavedModel.load`` opens whichever kind a file holds.

    Its `fit` takes ``X, y, groups`` and sets `_notes` to an empty dict.
    """

    _notes: dict[str, Any]

    @property
    def notes_(self) -> dict[str, Any]:
        """JSON values saved with the model, such as how ``tenskern fit`` read its files."""
        return self._notes

    def predict_all(self, X: ItemsLike) -> dict[str, Array]:
        """All that the model says of each item, by name, from one pass."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which appears whole or not at all.

        The file is a versioned NumPy archive without pickles, so labels must be strings, numbers
        or tuples of them. `backend`, `device` and `progress` are not saved.

        Parameters
        ----------
        path
            The file, under any name. One that exists is replaced.

        See Also
        --------
        load
        """
        save_estimator(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a file that `save` or ``tenskern fit`` wrote. No code in it is run.

        Parameters
        ----------
        path
            The file. One that is damaged, or from a newer tenskern, raises ValueError.

        See Also
        --------
        save
        """
        return load_estimator(cls, path)
