"""``tenskern predict``: a model's answers for skeleton files or tensors, as a table."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tenskern._arrays import HostArray, ItemsLike, ops, using_backend
from tenskern._utils import check_int, needs_extra, printable
from tenskern.cli._output import add_overwrite
from tenskern.cli._reading import add_reading
from tenskern.cli._serving import ModelInputs, check_somebody, class_names, table
from tenskern.cli._tensors import AMOUNT_HEADINGS, amount_rows, tensors_for
from tenskern.datasets._internal import FORMATS

if TYPE_CHECKING:
    from tenskern.learn._internal import SavedModel

_CLASS_HEADINGS = ("name", "label", "class", "probability", "known")


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser. The model and --device decide the backend."""
    summary = "apply a model of tenskern fit or tenskern train to skeleton files or tensors"
    parser = commands.add_parser("predict", help=summary, description=summary)
    parser.set_defaults(run=_run, backend=None)
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="MODEL", help="the file that either command wrote")
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="PATH",
        help=f"files or folders: arrays of tensors, or {FORMATS}",
    )
    add("-o", "--output", type=Path, metavar="OUT", help="a CSV file (default: standard output)")
    add_overwrite(parser)
    add("--top", type=int, default=1, metavar="K", help="the K likeliest classes (default: 1)")
    add(
        "--known",
        action="store_true",
        help="fail if the model cannot fill the column `known`, as one of train cannot",
    )
    add("--batch-size", type=int, default=32, metavar="N", help="for models of train (default: 32)")
    add("--device", help="cpu, or through PyTorch cuda or cuda:N (default: cpu)")
    add("--no-progress", action="store_true", help="hide the progress bars")
    add_reading(parser, "the format's own, or else the model's")


def _run(options: argparse.Namespace) -> None:
    from tenskern._store import is_model_file

    check_int("--top", options.top)
    check_int("--batch-size", options.batch_size)
    model = _opened(options) if is_model_file(options.checkpoint) else None
    amounts = model is not None and not hasattr(model, "classes_")
    with table(options, *(AMOUNT_HEADINGS if amounts else _CLASS_HEADINGS)) as rows:
        if model is None:
            classes, names, chances = _network(options)
            rows += _class_rows(classes, names, {"probabilities": chances}, options.top)
        else:
            names = []
            for some, X in _items(model, options):
                said, names = model.predict_all(X), names + some
                if options.known and "known" not in said:
                    raise ValueError(
                        f"{options.checkpoint} cannot fill the column known; that takes a model of "
                        "skeletons, and one of the first release must be fitted again"
                    )
                if amounts:
                    rows += amount_rows(model, some, said)
                else:
                    rows += _class_rows(class_names(model), some, said, options.top)
    if options.output is not None:
        items = "tensors" if hasattr(model, "shape_") else "sequences"
        what = f"the {'values' if amounts else 'classes'} of {len(names)} {items}"
        print(f"wrote {what} to {printable(options.output)}")


def _opened(options: argparse.Namespace) -> "SavedModel":
    from tenskern.learn._internal import SavedModel

    model = SavedModel.load(options.checkpoint)
    backend = "numpy" if options.device in (None, "cpu") else "pytorch"
    with using_backend(backend):
        ops.find_device(options.device)
    model.set_params(backend=backend, device=options.device, progress=not options.no_progress)
    return model


def _items(model: "SavedModel", options: argparse.Namespace) -> list[tuple[list[str], ItemsLike]]:
    """Batches of the items in the command's files, each after their names."""
    from tenskern.learn._internal import TensorEstimator

    if isinstance(model, TensorEstimator):
        return tensors_for(model, options)
    found = ModelInputs.of_classifier(options.checkpoint, model).read(options)
    check_somebody(found.names, found.sequences)
    return [(found.names, found.sequences)]


def _class_rows(
    classes: Mapping[object, str], names: list[str], said: dict[str, HostArray], top: int
) -> list[list[object]]:
    known = np.where(said["known"], "yes", "no") if "known" in said else [""] * len(names)
    labels = list(classes.items())
    return [
        [name, *labels[i], f"{row[i]:.4f}", verdict]
        for name, row, verdict in zip(names, said["probabilities"], known, strict=True)
        for i in np.argsort(-row, kind="stable")[:top]
    ]


def _network(options: argparse.Namespace) -> tuple[Mapping[object, str], list[str], HostArray]:
    """The classes of a checkpoint of UKTL, the recordings' names and their probabilities."""
    file = options.checkpoint
    note = f". If {file} came from tenskern fit, which needs no PyTorch, it is damaged"
    with needs_extra("torch", "a checkpoint of tenskern train", note=note):
        import torch  # noqa: F401
    from tenskern.nn import load_model

    with using_backend("pytorch"):
        ops.find_device(options.device)
        trained = load_model(file, device=options.device)
        if options.known:
            raise ValueError(f"--known needs a model of tenskern fit; {file} is of tenskern train")
        classes = dict(zip(trained.classes, trained.class_names, strict=True))
        coordinates = trained.model.config["n_coordinates"]
        inputs = ModelInputs(file, trained.layout, coordinates, trained._reading, classes)
        found = inputs.read(options)
        settings = {"batch_size": options.batch_size, "progress": not options.no_progress}
        chances = trained.predict_proba(found.sequences, **settings)
        return inputs.names, found.names, chances
