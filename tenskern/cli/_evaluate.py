"""``tenskern evaluate``: accuracy on a benchmark data set under one of its protocols."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenskern.backend._schedule import progress_bar
from tenskern.cli._figures import Figures, add_figures_option
from tenskern.cli._svm import DESCRIPTORS, descriptor_gram, svm_accuracy
from tenskern.cli._timing import describe_backend, timed
from tenskern.datasets import (
    ActionDataset,
    load_florence3d,
    load_msr_action3d,
    load_ntu,
    load_ui_prmd,
    load_utkinect,
    protocol_names,
    protocol_splits,
)
from tenskern.datasets._msr import SEQUENCES


@dataclass(frozen=True)
class Benchmark:
    """A data set, how published work turns its skeletons for SCK, and how many it holds."""

    title: str
    load: Callable[..., ActionDataset]
    align: str | None
    sequences: int | None


BENCHMARKS = {
    "florence3d": Benchmark(
        "Florence3D", lambda path, progress: load_florence3d(path), "frame", 215
    ),
    "utkinect": Benchmark("UTKinect", load_utkinect, "frame", 199),
    "msr-action3d": Benchmark("MSR-Action3D", load_msr_action3d, None, SEQUENCES),
    "ui-prmd": Benchmark("UI-PRMD", lambda path, progress: load_ui_prmd(path), None, 1000),
    "ntu": Benchmark("NTU RGB+D", load_ntu, "sequence", None),
}
# Each release's sequences, less a margin for the few hundred that show nobody.
_LEAST_NTU = {"ntu60": 56_000, "ntu120": 113_000}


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
        "--classifier",
        choices=["svm", "action"],
        default="svm",
        help="a linear SVM on the descriptors (default), or ActionClassifier on the raw sequences",
    )
    parser.add_argument(
        "--protocol",
        help="; ".join(f"{name}: {', '.join(_protocols(name))}" for name in BENCHMARKS)
        + " (default: the first)",
    )
    add_figures_option(
        parser,
        "a sequence of each action, with the SVM's Gram matrix and its embedding or "
        "ActionClassifier's confusion matrix",
    )
    parser.add_argument("--no-progress", action="store_true", help="hide the progress bars")


def _descriptor_names(text: str) -> list[str]:
    names = [x.strip().replace("_", "-").replace("-plus", "+") for x in text.lower().split(",")]
    if not set(names) <= set(DESCRIPTORS):
        raise argparse.ArgumentTypeError(
            f"takes {', '.join(DESCRIPTORS)}, or several with commas; got {text!r}"
        )
    return names


def _protocols(source: str) -> tuple[str, ...]:
    nothing: Any = None
    return protocol_names(ActionDataset([], nothing, nothing, nothing, [], {}, source))


def _run(options: argparse.Namespace) -> None:
    benchmark, known = BENCHMARKS[options.dataset], _protocols(options.dataset)
    protocol, progress = options.protocol or known[0], not options.no_progress
    if protocol not in known:
        raise ValueError(
            f"--protocol for {options.dataset} is {', '.join(known)}; got {protocol!r}"
        )
    if options.classifier == "action" and options.descriptor:
        raise ValueError("--classifier action has descriptors of its own; leave --descriptor out")
    figures = Figures(options.figures)
    subset = {"actions": range(1, 61)} if protocol.startswith("ntu60") else {}
    data, reading = timed(benchmark.load, options.path, progress=progress, **subset)
    splits = protocol_splits(data, protocol)
    if any(len(set(data.labels[train])) < 2 for train, _ in splits):
        raise ValueError(f"{protocol} needs two actions or more to train on, but found {data!r}")
    least = _LEAST_NTU.get(protocol.partition("-")[0], 0)
    if len(data) < least or benchmark.sequences not in (None, len(data)):
        warnings.warn(
            f"found {len(data)} of the protocol's {benchmark.sequences or f'over {least}'} "
            "sequences, so the accuracy is not comparable with published ones",
            stacklevel=1,
        )

    if options.classifier == "action":
        guesses, seconds = timed(_classifier_guesses, data, splits, options.device, progress)
        accuracies = _accuracies(data, splits, guesses)
        method, times = "ActionClassifier", f"{seconds:.1f} s fitting and predicting"
    else:
        names = list(dict.fromkeys(options.descriptor or ["sck"]))
        settings: dict[str, Any] = {"align": benchmark.align, "progress": progress}
        grams, describing = timed(
            lambda: [descriptor_gram(data, name, options.device, **settings) for name in names]
        )
        accuracies, seconds = timed(lambda: [svm_accuracy(grams, data.labels, *x) for x in splits])
        method = f"{' with '.join(map(str.upper, names))} and a linear SVM"
        times = f"{describing:.1f} s describing, {seconds:.1f} s SVM"

    print(f"{benchmark.title}, {method}, {describe_backend(options.device)}")
    print(f"protocol: {protocol}")
    for number, ((train, test), accuracy) in enumerate(zip(splits, accuracies, strict=True), 1):
        right = f"{round(accuracy * len(test))} of {len(test)}"
        print(f"  split {number}: trained on {len(train)} sequences; {right} right")
    print(f"time: {reading:.1f} s reading, {times}")
    spread = f"mean of {len(splits)} splits, standard deviation {np.std(accuracies):.2%}"
    print(f"accuracy: {np.mean(accuracies):.2%} ({right if len(splits) == 1 else spread})")

    title = f"{benchmark.title}, {method}"
    if options.classifier == "action":
        truth = np.concatenate([data.labels[test] for _, test in splits])
        figures.confusion(options.dataset, title, truth, np.concatenate(guesses), data.classes)
    else:
        figures.kernel(options.dataset, title, grams, data.labels, data.classes)
    figures.skeletons(options.dataset, data)
    figures.report()


def classifier_accuracies(
    data: ActionDataset, splits: list[Any], device: str | None = None, progress: bool = False
) -> list[float]:
    """`ActionClassifier`'s accuracy on each split, fitted afresh on its training subjects."""
    return _accuracies(data, splits, _classifier_guesses(data, splits, device, progress))


def _accuracies(data: ActionDataset, splits: list[Any], guesses: list[Any]) -> list[float]:
    pairs = zip(splits, guesses, strict=True)
    return [float(np.mean(guess == data.labels[test])) for (_, test), guess in pairs]


def _classifier_guesses(
    data: ActionDataset, splits: list[Any], device: str | None, progress: bool
) -> list[Any]:
    from tenskern.learn import ActionClassifier

    model = ActionClassifier(data.layout, progress=progress and len(splits) == 1, device=device)
    guesses = []
    with progress_bar(progress and len(splits) > 1, len(splits), "split") as advance:
        for train, test in splits:
            model.fit([data.sequences[i] for i in train], data.labels[train], data.subjects[train])
            guesses.append(model.predict([data.sequences[i] for i in test]))
            advance(1)
    return guesses
