"""``tenskern detect``: the actions in untrimmed recordings, as a table of segments."""

import argparse
import sys
from pathlib import Path
from typing import Any

from tenskern.cli._reading import add_reading
from tenskern.cli._serving import Served, table
from tenskern.datasets._internal import FORMATS


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser."""
    summary = "find the actions in untrimmed skeleton files with a model of tenskern fit"
    more = ". A segment covers the frames from start up to, but not including, stop, from 0."
    parser = commands.add_parser(
        "detect", parents=[common], help=summary, description=summary + more
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the file that tenskern fit wrote")
    add("files", nargs="+", type=Path, metavar="PATH", help=f"files or folders: {FORMATS}")
    add("-o", "--output", type=Path, metavar="OUT", help="a CSV file (default: standard output)")
    add("--threshold", type=float, help="the least score, from 0 to 1 (default: the model's)")
    add(
        "--rate",
        type=float,
        default=1.0,
        help="the files' frame rate divided by that of the training clips (default: 1)",
    )
    add("--no-progress", action="store_true", help="hide the progress bars")
    add_reading(parser, "the format's own, or else the model's")


def _run(options: argparse.Namespace) -> None:
    from tenskern.learn import ActionClassifier

    model = ActionClassifier.load(options.model)
    model.set_params(device=options.device, progress=not options.no_progress)
    settings = {"threshold": options.threshold, "rate": options.rate}
    least = model.stream(**settings).threshold  # bad settings fail before any file is read
    served = Served.of_classifier(options.model, model)
    with table(options.output, "name", "start", "stop", "label", "class", "score") as rows:
        names, sequences = served.read(options)
        for name, sequence in zip(names, sequences, strict=True):
            for start, stop, label, score in model.detect(sequence, **settings):
                rows.append([name, start, stop, label, served.names[label], f"{score:.4f}"])
    if options.output is not None:
        print(f"wrote {len(rows)} segments of {len(names)} sequences to {options.output}")
    if not rows:
        print(f"found no action that scores {least:.2f}; try a lower --threshold", file=sys.stderr)
