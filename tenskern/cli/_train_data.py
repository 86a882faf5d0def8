"""What ``tenskern train`` trains and tests on."""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.cli._describe import _inputs, _layout, _star
from tenskern.cli._evaluate import BENCHMARKS, _protocols
from tenskern.cli._train_labels import folder_labels, listed_labels
from tenskern.datasets import (
    ActionDataset,
    Recordings,
    load_kinetics,
    protocol_splits,
    read_sequences,
)
from tenskern.skeleton import Layout

DATASETS = (*BENCHMARKS, "kinetics", "files")
_FOR_FILES = ("labels", "layout", "key", "axes")


def add_reading(parser: argparse.ArgumentParser, usual_layout: str) -> None:
    """The options of `read_files`."""
    add = parser.add_argument_group("reading files, as for tenskern describe").add_argument
    add("--layout", help=f"a layout's name, or its JSON file (default: {usual_layout})")
    add("--key", help="the array to take from each .npz")
    add("--axes", help="the axes of arrays, such as bodies,frames,joints,coordinates")
    add("--min-confidence", type=float, default=0.0, help="JSON joints at or below it are missing")


def read_files(
    files: list[Path], layout: Layout | None, options: argparse.Namespace, progress: bool
) -> Recordings:
    """`read_sequences` with the command's options."""
    reading = {name: getattr(options, name) for name in ("key", "axes", "min_confidence")}
    return read_sequences(files, layout=layout, progress=progress, **reading)


def load(
    options: argparse.Namespace, progress: bool
) -> tuple[ActionDataset, ActionDataset | None, str]:
    """The training data, any test data, and the protocol. Unknown subjects are None."""
    paths, protocol = _paths(options), _protocol(options)
    if options.dataset == "files":
        parts = _own_files(paths, options, progress)
    elif options.dataset == "kinetics":
        floor = options.min_confidence
        parts = [load_kinetics(x, min_confidence=floor, progress=progress) for x in paths]
    else:
        subset = {"actions": range(1, 61)} if protocol.startswith("ntu60") else {}
        parts = [BENCHMARKS[options.dataset].load(x, progress=progress, **subset) for x in paths]
    if protocol == "none":
        if len(parts) > 1 and (unknown := set(parts[1].labels) - set(parts[0].labels)):
            raise ValueError(f"{paths[1]} has the class {min(unknown)}, which {paths[0]} lacks")
        return parts[0], parts[1] if len(parts) > 1 else None, protocol
    if parts[0].subjects is None:
        raise ValueError(f"--protocol {protocol} needs subjects; give --labels a column of them")
    splits = protocol_splits(parts[0], protocol)
    if not 1 <= options.split <= len(splits):
        raise ValueError(f"--split is from 1 to {len(splits)} in {protocol}; got {options.split}")
    training, test = (_part(parts[0], x) for x in splits[options.split - 1])
    return (
        training,
        test,
        protocol + f", split {options.split} of {len(splits)}" * (len(splits) > 1),
    )


def _paths(options: argparse.Namespace) -> list[Path]:
    """The folder to train on, and any to test on."""
    path, test = options.path, options.test
    for name in _FOR_FILES if options.dataset != "files" else ():
        if getattr(options, name) is not None:
            raise ValueError(f"--{name} is for the data set 'files'; {options.dataset} has its own")
    if options.dataset == "kinetics" and (path / "kinetics_train").is_dir():
        if test is None and (path / "kinetics_val").is_dir():
            test = path / "kinetics_val"
        path = path / "kinetics_train"
    if test is None:
        return [path]
    one, other = path.resolve(), test.resolve()
    if one.is_relative_to(other) or other.is_relative_to(one):
        raise ValueError(f"{path} and {test} overlap; keep the test data in a folder of its own")
    return [path, test]


def _protocol(options: argparse.Namespace) -> str:
    known = (*_protocols(options.dataset), "none") if options.dataset != "kinetics" else ("none",)
    usual = known[0] if options.dataset in BENCHMARKS and options.test is None else "none"
    if (protocol := options.protocol or usual) not in known:
        raise ValueError(
            f"--protocol for {options.dataset} is {', '.join(known)}; got {protocol!r}"
        )
    if protocol != "none" and options.test is not None:
        raise ValueError(f"--protocol {protocol} has a test split of its own; leave --test out")
    if protocol == "none" and options.split != 1:
        raise ValueError(f"--split {options.split} needs a --protocol with that many splits")
    return protocol


def _own_files(
    paths: list[Path], options: argparse.Namespace, progress: bool
) -> list[ActionDataset]:
    sheet, layout, found = options.labels, _layout(options.layout), []
    if sheet is not None and not sheet.is_file():
        raise FileNotFoundError(f"--labels {sheet} is not a file")
    for path in paths:
        files = _inputs([path], options.layout, options.output)
        files = [file for file in files if sheet is None or not file.samefile(sheet)]
        found.append(read_files(files, layout, options, progress))
        layout = found[-1].layout
    if len(shapes := {x.sequences[0].shape[-2:] for x in found}) > 1:
        raise ValueError(f"{paths[0]} and {paths[1]} have different frames: {sorted(shapes)}")
    if layout is None:
        warnings.warn(
            "without --layout, joint 0 is the centre, nothing is mirrored or aligned, and all "
            "files to test or predict must have their joints in the same order",
            stacklevel=1,
        )
        layout = _star(found[0].sequences[0].shape[-2])
    rows = None if sheet is None else listed_labels(sheet, [y for x in found for y in x.names])
    parts = []
    for path, x in zip(paths, found, strict=True):
        subjects = None
        if rows is None:
            labels = folder_labels(path, x.names)
        else:
            labels, people = ([rows[name][i] for name in x.names] for i in range(2))
            subjects = np.array(people) if people[0] is not None else None
        parts.append(ActionDataset(x.sequences, np.array(labels), subjects, layout, x.names, {}))
    return parts


def _part(data: ActionDataset, indices: Any) -> ActionDataset:
    return replace(
        data,
        sequences=[data.sequences[i] for i in indices],
        labels=data.labels[indices],
        subjects=data.subjects[indices],
        names=[data.names[i] for i in indices],
    )
