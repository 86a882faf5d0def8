"""``tenskern fit``: a model of skeleton clips or of tensors, saved in one file."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tenskern._utils import check_int, printable
from tenskern.cli._benchmarks import BENCHMARKS, recognised_benchmark
from tenskern.cli._output import add_overwrite
from tenskern.cli._reading import add_reading, chosen_layout, reading_options, stated_coordinates
from tenskern.cli._serving import check_somebody, save_fitted
from tenskern.cli._tensors import TENSOR_OPTIONS, add_tensor_options, fit_tensors
from tenskern.cli._train_data import DATASETS, load, own_recordings
from tenskern.cli._train_labels import marks_spans
from tenskern.datasets import ActionDataset
from tenskern.skeleton import Layout

if TYPE_CHECKING:
    from tenskern.learn import ActionClassifier

_MOST_CONFUSIONS = 5


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser."""
    summary = (
        "fit a model to skeleton clips in a folder for each class, or to tensors and --targets"
    )
    parser = commands.add_parser("fit", parents=[common], help=summary, description=summary)
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("dataset", nargs="?", choices=DATASETS, help="by default it is told from the files' names")
    add("path", type=Path, help="the folder of the clips, or the file of the tensors")
    add("-o", "--output", required=True, type=Path, metavar="MODEL", help="the file to write")
    add_overwrite(parser, "MODEL if it exists")
    add(
        "--vertical",
        choices=["x", "y", "z"],
        help="the axis that points up (default: the bodies tell)",
    )
    add(
        "--max-pivots",
        type=int,
        metavar="N",
        help="the most items to keep in the model (default: 4096 clips, or up to 2048 tensors)",
    )
    add("--no-progress", action="store_true", help="hide the progress bars")

    add_tensor_options(parser)

    add = parser.add_argument_group("skeletons").add_argument
    add(
        "--protocol",
        help="as for evaluate, or none to fit to all (default: a whole benchmark's first)",
    )
    add("--split", type=int, default=1, metavar="N", help="the protocol's split (default: 1)")
    add("--test", type=Path, metavar="PATH", help="a folder to test on, in place of a protocol")
    add(
        "--labels",
        type=Path,
        metavar="CSV",
        help="a table of name, label and optionally subject; and start and stop, for whole takes",
    )
    add(
        "--unlabelled",
        action="store_true",
        help="the time between spans may hold any action (default: it is background)",
    )
    add("--fps", type=float, help="frames a second, for spans in seconds of files without times")
    add_reading(parser, "the format's own")


def _run(options: argparse.Namespace) -> None:
    if options.max_pivots is not None:
        check_int("--max-pivots", options.max_pivots)
    if options.targets is not None:
        fit_tensors(options)
        return
    for name in (name for name in TENSOR_OPTIONS if getattr(options, name) is not None):
        raise ValueError(f"--{name} is an option for tensors, and needs --targets")
    if options.path.suffix.lower() == ".npy" and options.labels is None:
        raise ValueError(
            f"{options.path} holds no targets; give a table of them with --targets, or for "
            "skeleton clips a folder for each class"
        )
    if options.labels is not None and options.labels.is_file() and marks_spans(options.labels):
        _fit_takes(options)
    elif options.unlabelled or options.fps is not None:
        raise ValueError("--unlabelled and --fps need --labels with the columns start and stop")
    else:
        _fit_clips(options)


def _classifier(options: argparse.Namespace, layout: Layout) -> "ActionClassifier":
    from tenskern.learn import ActionClassifier

    return ActionClassifier(
        layout,
        vertical=options.vertical and "xyz".index(options.vertical),
        coordinates=stated_coordinates(options),
        max_pivots=options.max_pivots or 4096,
        progress=not options.no_progress,
        device=options.device,
    )


def _fit_clips(options: argparse.Namespace) -> None:
    data, test, protocol = _data(options, not options.no_progress)
    for clips in (data, test):
        if clips is not None:
            check_somebody(clips.names, clips.sequences)
    model = _classifier(options, data.layout).fit(data.sequences, data.labels, data.subjects)
    names = {x: str(data.class_names.get(x, x)) for x in model.classes_.tolist()}
    wrote = save_fitted(model, options, reading=reading_options(options), class_names=names)

    print(f"fitted to {len(data)} sequences of {len(names)} classes, protocol {protocol}")
    subjects = 0 if data.subjects is None else len(set(data.subjects))
    how = f"each of {subjects} subjects" if subjects > 1 else "each clip and those most like it"
    for line in _validation(model, how, list(names.values())):
        print(printable(line))
    print(printable(wrote))
    if test is not None:
        hits = model.predict(test.sequences) == test.labels
        print(f"test accuracy: {hits.mean():.2%} ({hits.sum()} of {len(test)})")


def _fit_takes(options: argparse.Namespace) -> None:
    from tenskern.cli._spans import read_spans

    if options.test is not None or options.protocol not in (None, "none") or options.split != 1:
        raise ValueError(
            "spans take no --test, --protocol or --split; score other takes with "
            "tenskern detect --labels"
        )
    options.dataset = options.dataset or "files"
    (takes,), layout = own_recordings(options, not options.no_progress)
    check_somebody(takes.names, takes.sequences)
    spans, subjects = read_spans(options.labels, takes, options.fps)
    model = _classifier(options, layout)
    model.fit_recordings(takes.sequences, spans, subjects, unlabelled=options.unlabelled)
    reading = reading_options(options)
    wrote = save_fitted(model, options, reading=reading, unlabelled=options.unlabelled)

    names, between = model.classes_.tolist(), "unlabelled" if options.unlabelled else "background"
    kinds = f"{len(names)} classes" if len(names) > 1 else "one class"
    print(
        f"fitted to {sum(map(len, spans))} spans of {kinds} in {len(takes)} takes; "
        f"the time between them is {between}"
    )
    groups = len(set(subjects or takes.names))
    how = f"each of {groups} {'subjects' if subjects else 'takes'}" if groups > 1 else "each span"
    validation = _validation(model, how, names, "validation accuracy on trimmed spans")
    for line in (*(validation if len(names) > 1 else ()), wrote):
        print(printable(line))


def _data(
    options: argparse.Namespace, progress: bool
) -> tuple[ActionDataset, ActionDataset | None, str]:
    """The training data, any test data, and the protocol."""
    if options.dataset is None:
        found = None if options.labels else recognised_benchmark(options.path)
        options.dataset = found or "files"
    if (benchmark := BENCHMARKS.get(options.dataset)) is None:
        return load(options, progress)
    if chosen_layout(options.layout) == benchmark.layout:
        options.layout = None
    if options.protocol is None and options.test is None and benchmark.sequences is not None:
        # A part of a benchmark, such as its training half, has no protocol.
        everything = load(
            argparse.Namespace(**vars(options) | {"protocol": "none", "split": 1}), False
        )
        if len(everything[0]) != benchmark.sequences and options.split == 1:
            return everything
    return load(options, progress)


def _validation(
    model: Any, how: str, names: list[str], what: str = "validation accuracy"
) -> list[str]:
    """The lines that report the accuracy on what was held out, and the classes most confused."""
    if np.isnan(model.validation_accuracy_):
        return ["validation accuracy: unknown; it takes two clips of a class, by two subjects"]
    lines = [f"{what}: {model.validation_accuracy_:.2%}, leaving out {how} in turn"]
    counts = model.validation_confusion_
    errors = counts - np.diag(counts.diagonal())
    worst = np.argsort(-errors, axis=None, kind="stable")[:_MOST_CONFUSIONS]
    confusions = [
        f"  {names[i]} taken for {names[j]}: {errors[i, j]:.0f} of {counts[i].sum():.0f}"
        for i, j in zip(*np.unravel_index(worst, errors.shape), strict=True)
        if errors[i, j]
    ]
    return [*lines, "most confused:" + ("" if confusions else " none"), *confusions]
