"""``tenskern predict``: a trained model's classes for skeleton files, as a table."""

import argparse
import csv
import io
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import atomic_file, check_int
from tenskern.cli._reading import (
    add_reading,
    chosen_layout,
    input_files,
    reading_options,
    star_layout,
)
from tenskern.datasets import Recordings, read_sequences
from tenskern.datasets._internal import _ARRAYS, _TABLES, FORMATS
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import joint_keys


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser. It always runs on PyTorch, so takes no --backend."""
    summary = "classify skeleton files with a checkpoint of tenskern train"
    parser = commands.add_parser("predict", help=summary, description=summary)
    parser.set_defaults(run=_run, backend="pytorch")
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT")
    add("files", nargs="+", type=Path, metavar="PATH", help=f"files or folders: {FORMATS}")
    add("-o", "--output", type=Path, metavar="OUT", help="a CSV file (default: standard output)")
    add("--top", type=int, default=1, metavar="K", help="the K likeliest classes (default: 1)")
    add("--batch-size", type=int, default=32, metavar="N", help="default: 32")
    add("--device", help="cpu, cuda or cuda:N (default: cpu)")
    add("--no-progress", action="store_true", help="hide the progress bars")
    add_reading(parser, "the format's own, or else the model's")


def _run(options: argparse.Namespace) -> None:
    from tenskern.nn import load_model

    top, size = check_int("--top", options.top), check_int("--batch-size", options.batch_size)
    trained, output = load_model(options.checkpoint, device=options.device), options.output
    if output is not None and output.exists() and output.samefile(options.checkpoint):
        raise ValueError(f"{output} is the checkpoint; write to another file")
    files = input_files(options.files, options.layout, output or options.checkpoint)
    layout, progress = chosen_layout(options.layout), not options.no_progress
    plain = all(file.suffix.lower() in (*_ARRAYS, *_TABLES) for file in files)
    if layout is None and plain and _is_named(trained.layout):
        layout = trained.layout

    with ExitStack() as stack:
        stream = None if output is None else stack.enter_context(atomic_file(output))
        found = read_sequences(files, layout=layout, progress=progress, **reading_options(options))
        sequences = _with_joints(found, trained.layout, trained.model.config["n_coordinates"])
        chances = trained.predict_proba(sequences, batch_size=size, progress=progress)
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["name", "label", "class", "probability"])
        for name, row in zip(found.names, chances, strict=True):
            for i in np.argsort(-row, kind="stable")[:top]:
                table.writerow([name, trained.classes[i], trained.class_names[i], f"{row[i]:.4f}"])
        if stream is None:
            sys.stdout.write(text.getvalue())
        else:
            stream.write(text.getvalue().encode(errors="surrogateescape"))
    if output is not None:
        print(f"wrote the classes of {len(found)} sequences to {output}")


def _is_named(layout: Layout) -> bool:
    """Whether it is more than the stand-in for files that came without one."""
    return layout != star_layout(len(layout.names))


def _with_joints(found: Recordings, wanted: Layout, n_coordinates: int) -> list[Any]:
    """The sequences with the model's joints, taken by name: OpenPose's 25 include its 18."""
    if (own := found.sequences[0].shape[-1]) != n_coordinates:
        raise ValueError(
            f"{found.names[0]} is {own}-D, but the model is for {n_coordinates}-D sequences"
        )
    if found.layout is None or not _is_named(wanted):
        if (joints := found.sequences[0].shape[-2]) != len(wanted.names):
            raise ValueError(
                f"{found.names[0]} has {joints} joints, but the model is for {len(wanted.names)}"
            )
        return found.sequences
    given, needed = joint_keys(found.layout.names), joint_keys(wanted.names)
    if absent := [name for name, key in zip(wanted.names, needed, strict=True) if key not in given]:
        raise ValueError(
            f"the model needs the joints {', '.join(absent)}, which {found.names[0]} lacks; train "
            "one on skeletons like these"
        )
    if given == needed:
        return found.sequences
    return [x.take([given.index(key) for key in needed], axis=-2) for x in found.sequences]
