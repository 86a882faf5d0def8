"""A trained model with all that it needs to classify raw sequences."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tenskern._arrays import Sequences
from tenskern._store import Versioned
from tenskern._utils import check_int, progress_bar
from tenskern.nn._processes import own_device
from tenskern.nn._training import _checkpoint
from tenskern.nn._training._samples import Preprocessor, as_batch
from tenskern.nn._uktl import UKTL
from tenskern.skeleton import Layout


class TrainedModel(Versioned):
    """A trained `UKTL` with its preprocessing and classes, as `train` and `load_model` return it.

    Its methods take raw sequences like those it was trained on: a list of NumPy arrays of
    (frames, joints, coordinates) or (bodies, frames, joints, coordinates), with NaN for gaps.

    Parameters
    ----------
    content : dict
        The entries of a checkpoint. Call `load_model` rather than pass them yourself.
    device : torch.device
        Where the model runs.

    Attributes
    ----------
    model
        The `UKTL`, in evaluation mode.
    layout
        The joints that it expects.
    classes, class_names
        The label and the name of each of the model's outputs.
    epoch
        The epoch, from 1, whose weights these are.
    held_out
        The indices of the sequences that validated, and so did not train.
    history
        A dict for each epoch: "epoch", "learning_rate" (its last step's), "loss", "accuracy",
        "seconds" and, if sequences were held out, "validation_loss" and "validation_accuracy".

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> from tenskern.nn import train
    >>> data = make_actions(n_subjects=2, n_repeats=1)
    >>> trained = train(data.sequences, data.labels, data.layout, epochs=1, model={"n_pivots": 8})
    >>> trained.predict_proba(data.sequences[:3]).shape
    (3, 8)

    See Also
    --------
    train : Makes one from sequences.
    load_model : Makes one from a checkpoint.
    """

    def __init__(self, content: dict[str, Any], device: torch.device) -> None:
        with torch.random.fork_rng(devices=[]):
            self.model = UKTL(**content["config"])
        self.model.load_state_dict(content["weights"])
        self.model.to(device).eval()
        self.layout = Layout(**content["preprocessing"]["layout"])
        self._preparation = Preprocessor(**content["preprocessing"] | {"layout": self.layout})
        self.classes = np.array(content["classes"])
        self.class_names: list[str] = content["class_names"]
        self.epoch: int = content["epoch"]
        self.held_out: list[int] = content["held_out"]
        self.history: list[dict[str, float]] = content["history"]
        self._reading: dict[str, Any] = content["reading"]  # how the command read the files

    def __repr__(self) -> str:
        return (
            f"TrainedModel({len(self.classes)} classes, {len(self.layout.names)} joints, "
            f"epoch {self.epoch})"
        )

    def prepare(self, sequences: Sequences) -> list[Tensor]:
        """Raw sequences as a batch for `model` and its methods, on its device.

        Parameters
        ----------
        sequences
            A list of raw (frames, joints, coordinates) or (bodies, frames, joints, coordinates)
            NumPy arrays, with NaN for gaps.

        See Also
        --------
        UKTL.encode : One of the methods that take it.
        """
        return as_batch(self._preparation(sequences), self.model)

    def predict_proba(
        self, sequences: Sequences, *, batch_size: int = 32, progress: bool = False
    ) -> Any:
        """(n, classes) probabilities, in the order of `classes`.

        Parameters
        ----------
        sequences
            A list of raw (frames, joints, coordinates) or (bodies, frames, joints, coordinates)
            NumPy arrays, with NaN for gaps.
        batch_size
            The sequences that pass through the model at a time. It changes no result.
        progress
            Show a progress bar.

        See Also
        --------
        predict : The likeliest class alone.
        """
        size, samples = check_int("batch_size", batch_size), self._preparation(sequences)
        with progress_bar(progress, len(samples), "sequence") as advance:
            logits = logits_of(self.model, samples, size, len(self.classes), advance)
        return logits.double().softmax(1).numpy()

    def predict(self, sequences: Sequences, *, batch_size: int = 32, progress: bool = False) -> Any:
        """(n,) the likeliest of `classes` for each sequence.

        Parameters
        ----------
        sequences
            A list of raw (frames, joints, coordinates) or (bodies, frames, joints, coordinates)
            NumPy arrays, with NaN for gaps.
        batch_size
            The sequences that pass through the model at a time. It changes no result.
        progress
            Show a progress bar.

        See Also
        --------
        predict_proba : The probability of every class.
        """
        chances = self.predict_proba(sequences, batch_size=batch_size, progress=progress)
        return self.classes[chances.argmax(axis=1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint for `load_model`, without the state that resuming needs.

        Parameters
        ----------
        path
            The file, which is replaced whole or not at all.

        See Also
        --------
        load_model : Opens it.
        """
        content = describe(self.model, self._preparation, self.classes, self.class_names)
        content |= {"epoch": self.epoch, "held_out": self.held_out, "history": self.history}
        content |= {"reading": dict(self._reading), "weights": self.model.state_dict()}
        _checkpoint.write(Path(path), content)


def load_model(
    path: str | os.PathLike[str], *, device: str | torch.device | None = None
) -> TrainedModel:
    """Open a checkpoint that `train`, ``tenskern train`` or `TrainedModel.save` wrote.

    It is read with ``weights_only=True``, so no code in it can run. The file is a dict of:

    - ``format``, ``format_version``, ``tenskern``: "tenskern-uktl", 3, and the release that wrote
      it. Older versions open too, and a newer one is refused.
    - ``config``, ``weights``, ``epoch``: the arguments of `UKTL`, and its ``state_dict`` at the
      kept epoch.
    - ``preprocessing``, ``classes``, ``class_names``: the layout and the steps that prepare a
      sequence, and each output's label and name.
    - ``reading``: the options with which the command read the training files.
    - ``history``, ``held_out``: each epoch's figures, and the validation sequences' indices.
    - ``options``, ``inputs``, ``latest``: the training options, digests of the data, and the last
      epoch's weights and optimiser. They serve resuming, and `TrainedModel.save` leaves them out.

    Parameters
    ----------
    path
        The file. That of an unfinished run gives the model so far.
    device
        Where the model goes; by default PyTorch's default device.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from tenskern.datasets import make_actions
    >>> from tenskern.nn import train
    >>> data = make_actions(n_subjects=2, n_repeats=1)
    >>> with TemporaryDirectory() as folder:
    ...     options = {"epochs": 1, "model": {"n_pivots": 8}, "checkpoint": f"{folder}/run.pt"}
    ...     _ = train(data.sequences, data.labels, data.layout, **options)
    ...     load_model(f"{folder}/run.pt").classes
    array([1, 2, 3, 4, 5, 6, 7, 8])

    See Also
    --------
    TrainedModel : What it returns.
    """
    place, content = own_device(device), _checkpoint.read(Path(path))
    with _checkpoint.intact(path):
        return TrainedModel(content, place)


def describe(
    model: UKTL, preprocessor: Preprocessor, classes: Any, names: list[str]
) -> dict[str, Any]:
    """The part of a checkpoint that training does not change."""
    preprocessing = asdict(preprocessor)
    preprocessing["layout"]["names"] = tuple(map(str, preprocessor.layout.names))
    return {
        "config": dict(model.config),
        "preprocessing": preprocessing,
        "classes": classes.tolist(),
        "class_names": names,
    }


def logits_of(
    model: UKTL,
    samples: Sequence[Any],
    batch_size: int,
    n_classes: int,
    advance: Callable[[int], None] = lambda count: None,
) -> Tensor:
    """(n, classes) in float32 on the host, in evaluation mode."""
    logits, training = torch.empty(len(samples), n_classes, device="cpu"), model.training
    model.eval()
    try:
        with torch.no_grad():
            for start in range(0, len(samples), batch_size):
                batch = as_batch(samples[start : start + batch_size], model)
                logits[start : start + batch_size] = model(batch)
                advance(len(batch))
    finally:
        model.train(training)
    return logits
