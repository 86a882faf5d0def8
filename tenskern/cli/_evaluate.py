"""``tenskern evaluate``: accuracy on a benchmark data set under one of its protocols."""

import argparse
from typing import Any

import numpy as np

from tenskern._utils import progress_bar
from tenskern.cli._benchmarks import (
    BENCHMARKS,
    check_protocol,
    load_benchmark,
    protocols_of,
    warn_if_partial,
)
from tenskern.cli._figures import Figures, add_figures_option
from tenskern.cli._svm import DESCRIPTORS, descriptor_gram, descriptor_name, svm_guesses
from tenskern.cli._timing import describe_backend, timed
from tenskern.datasets import ActionDataset, protocol_splits


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser."""
    summary = "score descriptors with a linear SVM, or ActionClassifier, on a benchmark data set"
    parser = commands.add_parser("evaluate", parents=[common], help=summary, description=summary)
    parser.set_defaults(run=_run)
    parser.add_argument("dataset", choices=BENCHMARKS)
    parser.add_argument("path", help="the folder of the data set's original files")
    parser.add_argument(
        "--descriptor",
        action="extend",
        type=_descriptor_names,
        help=f"{', '.join(DESCRIPTORS)}, or several with commas, to fuse them (default: sck)",
    )
    parser.add_argument(
        "--method",
        choices=["tepn", "sepn", "sepn-cut", "whiten"],
        help="the normalisation of SCK and SCK+ (default: tepn)",
    )
    parser.add_argument("--ridge", type=float, help="of --method whiten (default: 1e-4)")
    parser.add_argument(
        "--centre", action="store_true", help="with --method whiten, subtract the mean feature"
    )
    parser.add_argument(
        "--classifier",
        choices=["svm", "action"],
        default="svm",
        help="a linear SVM on the descriptors (default), or ActionClassifier on the raw sequences",
    )
    parser.add_argument(
        "--protocol",
        help="; ".join(f"{name}: {', '.join(protocols_of(name))}" for name in BENCHMARKS)
        + " (default: the first)",
    )
    add_figures_option(
        parser,
        "the confusion matrix, a sequence of each action, and the SVM's Gram matrix and embedding",
    )
    parser.add_argument("--no-progress", action="store_true", help="hide the progress bars")


def _descriptor_names(text: str) -> list[str]:
    names = [descriptor_name(word) for word in text.split(",")]
    if not set(names) <= set(DESCRIPTORS):
        raise argparse.ArgumentTypeError(
            f"takes {', '.join(DESCRIPTORS)}, or several with commas; got {text!r}"
        )
    return names


def _run(options: argparse.Namespace) -> None:
    benchmark, known = BENCHMARKS[options.dataset], protocols_of(options.dataset)
    protocol, progress = options.protocol or known[0], not options.no_progress
    check_protocol(options.dataset, protocol, known)
    if options.classifier == "action" and options.descriptor:
        raise ValueError("--classifier action has descriptors of its own; leave --descriptor out")
    names = list(dict.fromkeys(options.descriptor or ["sck"]))
    pooling = _pooling(options, names)
    pictures = ["confusion", "skeletons", *["gram", "embedding"] * (options.classifier == "svm")]
    figures = Figures(options, [f"{options.dataset}-{name}" for name in pictures])
    data, reading = timed(load_benchmark, options.dataset, options.path, protocol, progress)
    splits = protocol_splits(data, protocol)
    if any(len(set(data.labels[train])) < 2 for train, _ in splits):
        raise ValueError(f"{protocol} needs two actions or more to train on, but found {data!r}")
    warn_if_partial(options.dataset, data, protocol)

    if options.classifier == "action":
        guesses, seconds = timed(classifier_guesses, data, splits, options.device, progress)
        method, times = "ActionClassifier", f"{seconds:.1f} s fitting and predicting"
    else:
        settings: dict[str, Any] = {"align": benchmark.align, "progress": progress}
        each = {name: settings | (pooling if name.startswith("sck") else {}) for name in names}
        grams, describing = timed(
            lambda: [descriptor_gram(data, x, options.device, **each[x]) for x in names]
        )
        guesses, seconds = timed(lambda: [svm_guesses(grams, data.labels, *x) for x in splits])
        method = f"{' with '.join(map(str.upper, names))} and a linear SVM"
        method += f", method {options.method}" if options.method else ""
        times = f"{describing:.1f} s describing, {seconds:.1f} s SVM"

    accuracies = accuracies_of(data, splits, guesses)
    print(f"{benchmark.title}, {method}, {describe_backend(options.device)}")
    print(f"protocol: {protocol}")
    for number, ((train, test), accuracy) in enumerate(zip(splits, accuracies, strict=True), 1):
        right = f"{round(accuracy * len(test))} of {len(test)}"
        print(f"  split {number}: trained on {len(train)} sequences; {right} right")
    print(f"time: {reading:.1f} s reading, {times}")
    spread = f"mean of {len(splits)} splits, standard deviation {np.std(accuracies):.2%}"
    print(f"accuracy: {np.mean(accuracies):.2%} ({right if len(splits) == 1 else spread})")

    title = f"{benchmark.title}, {method}"
    truth = np.concatenate([data.labels[test] for _, test in splits])
    figures.confusion(options.dataset, title, truth, np.concatenate(guesses), data.class_names)
    if options.classifier == "svm":
        figures.kernel(options.dataset, title, grams, data.labels, data.class_names)
    figures.skeletons(options.dataset, data)
    figures.report()


def _pooling(options: argparse.Namespace, names: list[str]) -> dict[str, Any]:
    """The options of SCK and SCK+ that the flags change."""
    flags = {"method": options.method, "ridge": options.ridge, "centre": options.centre or None}
    given = {name: value for name, value in flags.items() if value is not None}
    if given and (options.classifier == "action" or not any(x.startswith("sck") for x in names)):
        raise ValueError(f"--{next(iter(given))} is for the descriptors sck and sck+; leave it out")
    if given.keys() - {"method"} and options.method != "whiten":
        raise ValueError("--ridge and --centre need --method whiten")
    return given


def accuracies_of(data: ActionDataset, splits: list[Any], guesses: list[Any]) -> list[float]:
    pairs = zip(splits, guesses, strict=True)
    return [float(np.mean(guess == data.labels[test])) for (_, test), guess in pairs]


def classifier_guesses(
    data: ActionDataset, splits: list[Any], device: str | None = None, progress: bool = False
) -> list[Any]:
    """`ActionClassifier`'s predictions for each split, fitted afresh on its training subjects."""
    from tenskern.learn import ActionClassifier

    model = ActionClassifier(data.layout, progress=progress and len(splits) == 1, device=device)
    guesses = []
    with progress_bar(progress and len(splits) > 1, len(splits), "split") as advance:
        for train, test in splits:
            model.fit([data.sequences[i] for i in train], data.labels[train], data.subjects[train])
            guesses.append(model.predict([data.sequences[i] for i in test]))
            advance(1)
    return guesses
