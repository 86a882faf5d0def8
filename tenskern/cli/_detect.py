"""``tenskern detect``: the actions in untrimmed recordings, as a table of segments."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tenskern._arrays import HostArray
from tenskern._utils import check_positive, printable
from tenskern.cli._output import add_overwrite
from tenskern.cli._reading import add_reading
from tenskern.cli._serving import ModelInputs, table
from tenskern.datasets import Timeline
from tenskern.datasets._internal import FORMATS

_HEADINGS = (
    "name",
    "start",
    "stop",
    "label",
    "class",
    "score",
    "start_seconds",
    "stop_seconds",
    "repetitions",
    "body",
)
_FRAME_HEADINGS = ("name", "frame", "label", "class", "seconds")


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
    add("--frames", action="store_true", help="write each frame's label, in place of segments")
    add(
        "--labels",
        "--truth",
        type=Path,
        metavar="CSV",
        help="true spans to score against: a table of name, start, stop and label",
    )
    add(
        "--unlabelled",
        action="store_true",
        help="do not score the time between true spans (default: as the model was fitted)",
    )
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


def _frame_rows(
    labels: HostArray, timeline: Timeline, names: Mapping[object, str], fps: float | None
) -> Iterator[list[object]]:
    """Each frame's number, label, class and time. The background's cells are empty."""
    for i, (frame, label) in enumerate(zip(timeline.frames, labels, strict=True)):
        seconds = round(frame / fps, 4) if fps else ""
        if timeline.seconds is not None:
            seconds = round(timeline.seconds[i], 4)
        yield [frame, *(("", "") if label is None else (label, names[label])), seconds]


def _run(options: argparse.Namespace) -> None:
    from tenskern.cli._spans import Scores, read_spans, runs_of
    from tenskern.learn import ActionClassifier
    from tenskern.learn._internal import Span

    if options.frames and options.threshold is not None:
        raise ValueError("--threshold is for segments; leave it out with --frames")
    if options.unlabelled and options.labels is None:
        raise ValueError("--unlabelled says how to score against --labels; give those too")
    model = ActionClassifier.load(options.model)
    model.set_params(device=options.device, progress=not options.no_progress)
    settings = {"threshold": options.threshold, "rate": options.rate}
    least = model.stream(**settings).threshold  # bad settings fail before any file is read
    fps = None if options.fps is None else check_positive("--fps", options.fps)
    inputs = ModelInputs.of_classifier(options.model, model)
    scores = Scores(background=not (options.unlabelled or model.notes_.get("unlabelled")))
    with table(options, *(_FRAME_HEADINGS if options.frames else _HEADINGS)) as rows:
        takes = inputs.read(options)
        truths = options.labels and read_spans(options.labels, takes, fps)[0]
        for i, (name, timeline) in enumerate(zip(takes.names, takes.timelines, strict=True)):
            if options.frames:
                labels = model.label_frames(takes.sequences[i], rate=options.rate)
                rows += ([name, *x] for x in _frame_rows(labels, timeline, inputs.names, fps))
                found = runs_of(labels)
            else:
                segments = model.detect(takes.sequences[i], **settings)
                found = [Span(*x[:3]) for x in segments]
                for x in segments:
                    what = x.label, inputs.names[x.label], f"{x.score:.4f}"
                    frames, times = timeline.span(*x[:2]), _times(timeline, x.start, x.stop, fps)
                    rows.append([name, *frames, *what, *times, x.repetitions, x.body])
            if truths:
                scores.add(found, truths[i], len(timeline.frames), inputs.names)
    if options.output is not None:
        unit = "frames" if options.frames else "segments"
        print(printable(f"wrote {len(rows)} {unit} of {len(takes)} sequences to {options.output}"))
    for line in scores.lines() if truths else ():  # a table on standard output stays a table
        print(printable(line), file=sys.stderr if options.output is None else sys.stdout)
    if not rows:
        print(f"found no action that scores {least:.2f}; try a lower --threshold", file=sys.stderr)
