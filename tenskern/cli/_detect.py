"""``tenskern detect``: the actions in untrimmed recordings, as a table of segments."""

import argparse
import sys
from pathlib import Path
from typing import Any

from tenskern._utils import check_positive, printable
from tenskern.cli._output import add_overwrite
from tenskern.cli._reading import add_reading
from tenskern.cli._serving import ModelInputs, table
from tenskern.datasets import Timeline
from tenskern.datasets._internal import FORMATS

_HEADINGS = ("name", "start", "stop", "label", "class", "score", "start_seconds", "stop_seconds")


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser."""
    summary = "find the actions in untrimmed skeleton files with a model of tenskern fit"
    more = (
        ". A segment covers the frames from start up to, but not including, stop, in the file's own"
        " numbers. Its times are given too if the file or --fps tells the frame rate."
    )
    parser = commands.add_parser(
        "detect", parents=[common], help=summary, description=summary + more
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the file that tenskern fit wrote")
    add("files", nargs="+", type=Path, metavar="PATH", help=f"files or folders: {FORMATS}")
    add("-o", "--output", type=Path, metavar="OUT", help="a CSV file (default: standard output)")
    add_overwrite(parser)
    add("--threshold", type=float, help="the least score, from 0 to 1 (default: the model's)")
    add(
        "--rate",
        type=float,
        default=1.0,
        help="the files' frame rate divided by that of the training clips (default: 1)",
    )
    add("--fps", type=float, help="frames a second, for files that give neither a rate nor times")
    add("--no-progress", action="store_true", help="hide the progress bars")
    add_reading(parser, "the format's own, or else the model's")


def _times(timeline: Timeline, start: int, stop: int, fps: float | None) -> list[float | str]:
    """The cells for a segment's two times, which are empty if the frame rate is unknown."""
    if timeline.seconds is not None:
        return [round(x, 4) for x in timeline.span(start, stop, in_seconds=True)]
    return [round(frame / fps, 4) if fps else "" for frame in timeline.span(start, stop)]


def _run(options: argparse.Namespace) -> None:
    from tenskern.learn import ActionClassifier

    model = ActionClassifier.load(options.model)
    model.set_params(device=options.device, progress=not options.no_progress)
    settings = {"threshold": options.threshold, "rate": options.rate}
    least = model.stream(**settings).threshold  # bad settings fail before any file is read
    fps = None if options.fps is None else check_positive("--fps", options.fps)
    inputs = ModelInputs.of_classifier(options.model, model)
    with table(options, *_HEADINGS) as rows:
        found = inputs.read(options)
        for name, x, timeline in zip(found.names, found.sequences, found.timelines, strict=True):
            for start, stop, label, score in model.detect(x, **settings):
                frames, times = timeline.span(start, stop), _times(timeline, start, stop, fps)
                rows.append([name, *frames, label, inputs.names[label], f"{score:.4f}", *times])
    if options.output is not None:
        print(
            printable(f"wrote {len(rows)} segments of {len(found)} sequences to {options.output}")
        )
    if not rows:
        print(f"found no action that scores {least:.2f}; try a lower --threshold", file=sys.stderr)
