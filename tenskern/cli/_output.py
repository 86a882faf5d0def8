"""The rule of every command's outputs: none replaces a file unasked, nor one that is read."""

import argparse
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tenskern._store import is_model_file
from tenskern.datasets._internal import skeleton_files, takes_of

# The options that name a file to read, and what a message calls that file.
_ROLES = {
    "checkpoint": "the checkpoint",
    "model": "the checkpoint",
    "labels": "the table of labels",
    "targets": "the table of targets",
    "layout": "the layout's file",
}


def add_overwrite(parser: argparse.ArgumentParser, what: str = "OUT if it exists") -> None:
    """Give a command --overwrite."""
    parser.add_argument("--overwrite", action="store_true", help=f"replace {what}")


def check_output(options: argparse.Namespace) -> None:
    """Refuse a command's -o before any work.

    A command that sets the default ``resumable`` judges an existing output itself, since that may
    be its own unfinished work. One that sets ``writes_matrix`` leaves it all to `LazyMatrix.store`.
    """
    output = getattr(options, "output", None)
    if output is None or getattr(options, "writes_matrix", False):
        return
    if output.exists():
        for role, file in _inputs(options):
            if file.exists() and output.samefile(file):
                raise ValueError(f"{output} is {role}; write to another file")
    if not getattr(options, "resumable", False):
        check_file(output, overwrite=options.overwrite)


def check_file(path: Path, *, overwrite: bool) -> None:
    """Refuse a file that cannot be written, or that exists. Call it again just before writing."""
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a file; give the output a file's name")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}; give a file's name, in a folder that exists")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or pass --overwrite")


def _inputs(options: argparse.Namespace) -> Iterator[tuple[str, Path]]:
    """Each file that the command may read, after what a message calls it."""
    for name, value in vars(options).items():
        if name == "layout" and value is not None:
            value = Path(value)
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, Path) and name not in ("output", "figures"):
                role = _ROLES.get(name, "one of the files to read")
                yield role, path
                if path.is_dir() and options.output.is_file() and not _is_a_model(options.output):
                    yield from ((role, file) for file in _within(path, name))


def _within(folder: Path, option: str) -> Iterator[Path]:
    """The files of a folder that are data. A benchmark's reader may take any of them."""
    files = []
    # The command itself reports what it cannot read.
    with suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
        files = skeleton_files(folder)
    yield from (x for file in files for x in (file, *takes_of(file)))
    if option != "files":
        yield from (Path(root, name) for root, _, names in os.walk(folder) for name in names)


def _is_a_model(file: Path) -> bool:
    """Whether fit or train wrote it, so that it is no data even if it lies among them."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    if is_model_file(file):
        return all(name.startswith(("header.", "array")) for name in names) and len(names) > 1
    return any(name.endswith("/data.pkl") for name in names)
