"""What the commands of models share: saving, reading files as a model's were, and tables."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenskern._store import atomic_file
from tenskern._utils import printable
from tenskern.cli._csv import csv_text
from tenskern.cli._output import check_file
from tenskern.cli._reading import chosen_layout, input_files, reading_options, star_layout
from tenskern.datasets import Recordings, read_sequences
from tenskern.datasets._internal import is_plain
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import (
    joint_keys,
    may_be_confidences,
    occupied,
    without_confidences,
)

if TYPE_CHECKING:
    from tenskern.learn._internal import SavedModel

_TERMINAL_CODES = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class ModelInputs:
    """What a model of either kind expects of the files that it is given."""

    file: Path
    layout: Layout
    coordinates: int
    reading: Mapping[str, Any]
    names: Mapping[Any, str]  # of the classes, by label, in the order of the model's outputs

    @classmethod
    def of_classifier(cls, file: Path, model: Any) -> "ModelInputs":
        """Of an `ActionClassifier`. One that `save` wrote has no notes from ``tenskern fit``."""
        reading = model.notes_.get("reading", {})
        return cls(file, model.layout_, model.n_coordinates_, reading, class_names(model))

    def read(self, options: argparse.Namespace) -> Recordings:
        """The recordings that the command was given, with the model's joints."""
        sheet = getattr(options, "labels", None)
        files = input_files(options.files, options.layout, self.file, sheet)
        files = [file for file in files if sheet is None or not file.samefile(sheet)]
        layout = chosen_layout(options.layout)
        if layout is None and all(map(is_plain, files)) and _is_named(self.layout):
            layout = self.layout
        reading = reading_options(options, self.reading)
        found = read_sequences(files, layout=layout, progress=not options.no_progress, **reading)
        return replace(found, sequences=_with_joints(found, self.layout, self.coordinates))


def class_names(model: "SavedModel") -> dict[object, str]:
    """The names of a classifier's labels, in the order of its outputs."""
    names = model.notes_.get("class_names", {})
    return {label: names.get(label, str(label)) for label in model.classes_.tolist()}


def save_fitted(model: "SavedModel", options: argparse.Namespace, **notes: object) -> str:
    """Write the model with these notes to the command's output, and return a line that says so."""
    model.notes_.update(notes)
    check_file(output := options.output, overwrite=options.overwrite)
    model.save(output)
    return f"wrote {output}, {output.stat().st_size / 1e6:.1f} MB"


def check_somebody(names: Iterable[str], sequences: Iterable[Any]) -> None:
    """Name a clip that shows nobody by its file; the classifier knows only its index."""
    for name, sequence in zip(names, sequences, strict=True):
        if not occupied(sequence).any():
            raise ValueError(f"{name} has no frame with a body in it; leave it out")


@contextmanager
def table(options: argparse.Namespace, *headings: str) -> Iterator[list[Any]]:
    """A list of rows, which is written as CSV if the block succeeds. A bad path fails before it."""
    rows: list[Any] = []
    output = options.output
    with ExitStack() as stack:
        stream = None if output is None else stack.enter_context(atomic_file(output))
        yield rows
        if stream is None:
            cells = ([_for_a_terminal(cell) for cell in row] for row in rows)
            sys.stdout.write(csv_text([headings, *cells]))
        else:
            check_file(output, overwrite=options.overwrite)
            stream.write(csv_text([headings, *rows]).encode(errors="surrogateescape"))


def _for_a_terminal(cell: object) -> str:
    """A pipe keeps tabs and line breaks, but no terminal codes, since it may end at a terminal."""
    if sys.stdout.isatty():
        return printable(cell)
    return _TERMINAL_CODES.sub(lambda code: printable(code[0]), str(cell))


def _is_named(layout: Layout) -> bool:
    """Whether it is more than the stand-in for files that came without one."""
    return layout != star_layout(len(layout.names))


def _with_joints(found: Recordings, wanted: Layout, n_coordinates: int) -> list[Any]:
    """The sequences with the model's joints, taken by name: OpenPose's 25 include its 18."""
    if found.sequences[0].shape[-1] == 3 > n_coordinates and may_be_confidences(found.sequences[0]):
        pairs = zip(found.names, found.sequences, strict=True)
        found = replace(found, sequences=[without_confidences(name, x) for name, x in pairs])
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
