"""What ``tenskern train`` trains and tests on."""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from tenskern._arrays import HostArray
from tenskern.cli._benchmarks import (
    BENCHMARKS,
    check_protocol,
    load_benchmark,
    protocols_of,
    warn_if_partial,
)
from tenskern.cli._copies import find_originals
from tenskern.cli._reading import chosen_layout, input_files, reading_options, star_layout
from tenskern.cli._train_labels import folder_labels, listed_labels, marks_spans
from tenskern.datasets import (
    ActionDataset,
    Recordings,
    load_kinetics,
    load_pyskl,
    protocol_names,
    protocol_splits,
    read_sequences,
)
from tenskern.datasets._internal import AmbiguousAxesWarning, UnreadFilesWarning
from tenskern.skeleton import Layout

DATASETS = (*BENCHMARKS, "kinetics", "pyskl", "files")
_FOR_FILES = ("labels", "layout", "key", "axes", "columns")


def load(
    options: argparse.Namespace, progress: bool
) -> tuple[ActionDataset, ActionDataset | None, str]:
    """The training data, any test data, and the protocol. Unknown subjects are None."""
    paths = _paths(options)
    protocol = "" if options.dataset == "pyskl" else _protocol(options)
    if options.dataset == "pyskl":  # its protocols are the splits that the file lists
        layout = chosen_layout(options.layout)
        parts = [load_pyskl(x, layout=layout, min_confidence=options.min_confidence) for x in paths]
        protocol = _protocol(options, parts[0])
    elif options.dataset == "files":
        parts = _own_files(paths, options, progress)
    elif options.dataset == "kinetics":
        floor = options.min_confidence
        parts = [load_kinetics(x, min_confidence=floor, progress=progress) for x in paths]
    else:
        parts = [load_benchmark(options.dataset, x, protocol, progress) for x in paths]
        if protocol != "none":
            warn_if_partial(options.dataset, parts[0], protocol)
    if protocol == "none":
        if len(parts) == 1:
            return parts[0], None, protocol
        if unknown := set(parts[1].labels) - set(parts[0].labels):
            raise ValueError(f"{paths[1]} has the class {min(unknown)}, which {paths[0]} lacks")
        if options.dataset == "files":
            _warn_of_shared_subjects(*parts)
        return parts[0], _without_copies(*parts), protocol
    if parts[0].subjects is None:
        raise ValueError(f"--protocol {protocol} needs subjects; give --labels a column of them")
    splits = protocol_splits(parts[0], protocol)
    if not 1 <= options.split <= len(splits):
        raise ValueError(f"--split is from 1 to {len(splits)} in {protocol}; got {options.split}")
    training, test = (_part(parts[0], x) for x in splits[options.split - 1])
    which = f", split {options.split} of {len(splits)}" if len(splits) > 1 else ""
    return training, _without_copies(training, test), protocol + which


def _without_copies(training: ActionDataset, test: ActionDataset) -> ActionDataset | None:
    """The test data without the sequences that are trained on too, or None if that is all."""
    originals = find_originals(training.sequences, test.sequences)
    if not len(copies := np.flatnonzero(originals >= 0)):
        return test
    warnings.warn(
        f"{len(copies)} of the {len(test)} test sequences are also trained on, and are left out of "
        f"the test: {test.names[copies[0]]} is a copy of {training.names[originals[copies[0]]]}",
        stacklevel=1,
    )
    return _part(test, np.flatnonzero(originals < 0)) if len(copies) < len(test) else None


def _warn_of_shared_subjects(training: ActionDataset, test: ActionDataset) -> None:
    if test.subjects is not None and (shared := set(training.subjects) & set(test.subjects)):
        warnings.warn(
            f"{len(shared)} of the test subjects, such as {min(shared)}, are also trained on, so "
            "the test accuracy does not hold for new people",
            stacklevel=1,
        )


def _paths(options: argparse.Namespace) -> list[Path]:
    """The folder to train on, and any to test on."""
    path, test = options.path, options.test
    for name in _FOR_FILES if options.dataset != "files" else ():
        if getattr(options, name) is not None and (options.dataset, name) != ("pyskl", "layout"):
            raise ValueError(f"--{name} is for the data set 'files'; {options.dataset} has its own")
    if options.min_confidence and options.dataset in BENCHMARKS:
        raise ValueError(
            f"--min-confidence is for JSON files and tables, not for {options.dataset}"
        )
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


def _protocol(options: argparse.Namespace, data: ActionDataset | None = None) -> str:
    own = protocols_of(options.dataset) if data is None else protocol_names(data)
    known = (*own, "none") if options.dataset != "kinetics" else ("none",)
    published = options.dataset in BENCHMARKS or own != protocols_of("files")
    usual = known[0] if published and options.test is None else "none"
    check_protocol(options.dataset, protocol := options.protocol or usual, known)
    if protocol != "none" and options.test is not None:
        raise ValueError(f"--protocol {protocol} has a test split of its own; leave --test out")
    if protocol == "none" and options.split != 1:
        raise ValueError(f"--split {options.split} needs a --protocol with that many splits")
    return protocol


def own_recordings(options: argparse.Namespace, progress: bool) -> tuple[list[Recordings], Layout]:
    """The user's files to train on and any to test on, with their layout."""
    paths = _paths(options)
    sheet, layout, found = options.labels, chosen_layout(options.layout), []
    if sheet is not None and not sheet.is_file():
        raise FileNotFoundError(f"--labels {sheet} is not a file")
    for path in paths:
        with warnings.catch_warnings(action="error", category=UnreadFilesWarning):
            try:
                files = input_files([path], options.layout, options.output, sheet)
            except UnreadFilesWarning as doubt:  # a model would lack those clips for good
                raise ValueError(str(doubt)) from None
        files = [file for file in files if sheet is None or not file.samefile(sheet)]
        found.append(_recordings(files, layout, options, progress))
        layout = found[-1].layout
    if len(shapes := {x.sequences[0].shape[-2:] for x in found}) > 1:
        raise ValueError(f"{paths[0]} and {paths[1]} have different frames: {sorted(shapes)}")
    if layout is None:
        warnings.warn(
            "without --layout, joint 0 is the centre, nothing is mirrored or aligned, and all "
            "files to test or predict must have their joints in the same order",
            stacklevel=1,
        )
        layout = star_layout(found[0].sequences[0].shape[-2])
    return found, layout


def _own_files(
    paths: list[Path], options: argparse.Namespace, progress: bool
) -> list[ActionDataset]:
    if (sheet := options.labels) is not None and sheet.is_file() and marks_spans(sheet):
        raise ValueError(
            f"{sheet} marks spans, and this command takes whole clips; use tenskern fit, or remove "
            "the columns of starts and stops"
        )
    found, layout = own_recordings(options, progress)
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
    if rows is None and len(set(parts[0].labels)) == len(parts[0]) > 1:
        warnings.warn(
            f"each folder in {paths[0]} holds one recording, and so is a class of one; if they "
            "are clips, sort them into a folder for each class, or list their classes in --labels",
            stacklevel=1,
        )
    return parts


def _recordings(
    files: list[Path], layout: Layout | None, options: argparse.Namespace, progress: bool
) -> Recordings:
    """A model that took bodies for sequences would be wrong for good, so that doubt is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", AmbiguousAxesWarning)
        try:
            reading = reading_options(options)
            return read_sequences(files, layout=layout, progress=progress, **reading)
        except AmbiguousAxesWarning as doubt:
            raise ValueError(str(doubt).replace("is read as", "could be")) from None


def _part(data: ActionDataset, indices: HostArray) -> ActionDataset:
    return replace(
        data,
        sequences=[data.sequences[i] for i in indices],
        labels=data.labels[indices],
        subjects=None if data.subjects is None else data.subjects[indices],
        names=[data.names[i] for i in indices],
        splits=None,
        confidences=None,
    )
