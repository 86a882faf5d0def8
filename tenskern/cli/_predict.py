"""``tenskern predict``: a model's classes for skeleton files, as a table."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._arrays import ops, using_backend
from tenskern._utils import check_int, needs_extra, printable
from tenskern.cli._output import add_overwrite
from tenskern.cli._reading import add_reading
from tenskern.cli._serving import ModelInputs, check_somebody, table
from tenskern.datasets._internal import FORMATS


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser. The model and --device decide the backend."""
    summary = "classify skeleton files with a model of tenskern fit or tenskern train"
    parser = commands.add_parser("predict", help=summary, description=summary)
    parser.set_defaults(run=_run, backend=None)
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="MODEL", help="the file that either command wrote")
    add("files", nargs="+", type=Path, metavar="PATH", help=f"files or folders: {FORMATS}")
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

    top = check_int("--top", options.top)
    check_int("--batch-size", options.batch_size)
    headings = ["name", "label", "class", "probability", "known"]
    serve = _classifier if is_model_file(options.checkpoint) else _network
    with table(options, *headings) as rows:
        inputs, names, chances, known = serve(options)
        classes = list(inputs.names.items())
        for name, row, verdict in zip(names, chances, known, strict=True):
            for i in np.argsort(-row, kind="stable")[:top]:
                rows.append([name, *classes[i], f"{row[i]:.4f}", verdict])
    if options.output is not None:
        print(f"wrote the classes of {len(names)} sequences to {printable(options.output)}")


def _classifier(options: argparse.Namespace) -> tuple[ModelInputs, list[str], Any, list[str]]:
    """The model, the recordings' names, their probabilities, and whether each is known."""
    from tenskern.learn import ActionClassifier

    model = ActionClassifier.load(options.checkpoint)
    backend = "numpy" if options.device in (None, "cpu") else "pytorch"
    with using_backend(backend):
        ops.find_device(options.device)
    model.set_params(backend=backend, device=options.device, progress=not options.no_progress)
    inputs = ModelInputs.of_classifier(options.checkpoint, model)
    found = inputs.read(options)
    names, sequences = found.names, found.sequences
    check_somebody(names, sequences)
    if not (options.known or hasattr(model, "threshold_")):  # it is from the first release
        return inputs, names, model.predict_proba(sequences), [""] * len(names)
    chances, known = model._probabilities_and_known(sequences)
    return inputs, names, chances, ["yes" if x else "no" for x in known]


def _network(options: argparse.Namespace) -> tuple[ModelInputs, list[str], Any, list[str]]:
    """The same, of a checkpoint of UKTL."""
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
        return inputs, found.names, chances, [""] * len(chances)
