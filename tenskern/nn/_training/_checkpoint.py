"""Checkpoints: one file of tensors and plain values, for predicting and for resuming."""

import pickle
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tenskern import __version__
from tenskern._store import VERSIONS, atomic_file, check_version, claimed, converted, migrate
from tenskern._utils import printable_errors

FORMAT = "tenskern-uktl"
FORMAT_VERSION = VERSIONS["checkpoint"]


def write(path: Path, content: dict[str, Any]) -> None:
    """Replace the file with a whole new one, or leave it as it was."""
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "tenskern": __version__}
    content = header | storable(content)
    try:
        with atomic_file(path) as stream:
            torch.save(content, stream)
    except (OSError, RuntimeError) as error:  # PyTorch reports a full disk as the latter
        if isinstance(error, OSError) and error.errno is None:
            raise
        reason = getattr(error, "strerror", None) or error.__context__ or error
        raise OSError(f"cannot write {path}, so it is left as it was: {reason}") from None


@printable_errors()
def read(path: Path) -> dict[str, Any]:
    """The content, on the host. No code in the file can run."""
    if not path.is_file():
        kind = IsADirectoryError if path.is_dir() else FileNotFoundError
        raise kind(f"{path} is not a file; pass a checkpoint that training wrote")
    foreign = f"{path} is not a checkpoint of tenskern's"
    with path.open("rb") as stream:  # one opening, since a run in progress replaces the file
        if stream.read(2) != b"PK":
            raise ValueError(f"{foreign}; pass one that training wrote")
        try:
            if part := zipfile.ZipFile(stream).testzip():  # torch.load ignores the checksums
                raise ValueError(f"{part} fails its checksum")
            stream.seek(0)
            content = torch.load(stream, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise ValueError(f"{foreign}: it holds pickled objects, which are never read") from None
        except Exception as error:
            raise ValueError(f"{foreign}, or is damaged or cut short: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{foreign}; a bare state_dict goes to UKTL.load_state_dict")
    version = check_version("checkpoint", content.get("format_version"), str(path))
    with intact(path):
        migrate("checkpoint", version, content)
    return content


@contextmanager
def intact(path: object) -> Iterator[None]:
    """Blame the checkpoint for entries that are absent or do not fit."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not as training wrote it: {reason}") from None


def check_destination(path: Path, *, may_exist: bool) -> None:
    """Fail now if a checkpoint cannot go there. Its folder is made if need be."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a file; give the checkpoint a file's name, such as run.pt")
    if path.exists() and not may_exist:
        raise FileExistsError(
            f"{path} exists; choose another name, or ask to resume or to overwrite that run"
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Keep other runs from writing `path`. The system frees the lock of a process that dies."""
    check_destination(path, may_exist=True)
    with claimed(path.resolve()) as alone:
        if not alone:
            raise FileExistsError(
                f"{path} is being written by another run; stop that one, or choose another name"
            )
        yield


def storable(x: object) -> Any:
    """Tensors on the host and Python's own types, all that a plain torch.load opens anywhere."""
    return converted(x, _tensor_or_builtin)


def _tensor_or_builtin(x: object) -> object:
    if isinstance(x, dict):
        return dict(x)
    if isinstance(x, np.generic | np.ndarray):
        return x.tolist()
    if isinstance(x, str):
        return str.__str__(x)  # without its subclass, such as an enumeration
    if isinstance(x, Sequence):
        return tuple(x) if isinstance(x, tuple) else list(x)
    return x.cpu() if isinstance(x, torch.Tensor) else x
