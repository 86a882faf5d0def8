"""``tenskern evaluate``: accuracy on a benchmark data set under its standard protocol."""

import argparse
import sys
from typing import Any

import numpy as np

from tenskern.cli._svm import sck_gram, svm_accuracy
from tenskern.cli._timing import describe_backend, timed
from tenskern.datasets import load_msr_action3d
from tenskern.datasets._msr import SEQUENCES, TRAINING_SUBJECTS


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser."""
    summary = "score SCK and a linear SVM on a benchmark data set"
    parser = commands.add_parser("evaluate", parents=[common], help=summary, description=summary)
    parser.add_argument("dataset", choices=["msr-action3d"])
    parser.add_argument("path", help="the folder of the data set's original files")
    parser.add_argument("--no-progress", action="store_true", help="hide the progress bars")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    progress = not options.no_progress
    data, reading = timed(load_msr_action3d, options.path, progress=progress)
    trains = np.isin(data.subjects, TRAINING_SUBJECTS)
    train, test = np.flatnonzero(trains), np.flatnonzero(~trains)
    if len(set(data.labels[train])) < 2 or not len(test):
        raise ValueError(
            f"{options.path} holds {len(train)} sequences of odd subjects and {len(test)} of even "
            "ones; the protocol needs two actions or more to train on, and something to test"
        )
    if len(data) != SEQUENCES:
        print(
            f"tenskern: warning: found {len(data)} of the protocol's {SEQUENCES} sequences, so the "
            "accuracy is not comparable with published ones",
            file=sys.stderr,
        )
    gram, describing = timed(sck_gram, data, options.device, progress)
    accuracy, fitting = timed(svm_accuracy, gram, data.labels, train, test)
    print(f"MSR-Action3D, SCK and a linear SVM, {describe_backend(options.device)}")
    print(f"train: {len(train)} sequences of odd subjects; test: {len(test)} of even subjects")
    print(f"time: {reading:.1f} s reading, {describing:.1f} s describing, {fitting:.1f} s SVM")
    print(f"accuracy: {accuracy:.2%} ({round(accuracy * len(test))} of {len(test)})")
