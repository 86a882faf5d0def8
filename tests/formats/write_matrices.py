"""Writes this version's stored matrices: ``python -m tests.formats.write_matrices``.

Folders that exist are left alone.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

from tenskern import config_context
from tenskern._store import FORMAT_VERSION
from tenskern.cli import main as command
from tenskern.distributed import StoredMatrix, lazy_gram

FOLDER = Path(__file__).resolve().with_name("matrices")


def sequences():
    return [0.8 * np.sin(np.arange(n * 6) * 0.37 + n).reshape(n, 2, 3) for n in (7, 12, 9)]


def describe(output):
    """Run the command in the current folder."""
    np.savez("clips.npz", **dict(zip("abc", sequences(), strict=True)))
    options = ["--set", "n_pivots=2", "--set", "gamma=0.5", "--dtype", "float32"]
    with config_context(working_memory=64_000):  # two rows in a chunk
        return command(["describe", "clips.npz", "-o", str(output), *options])


def main():
    if (folder := FOLDER / f"v{FORMAT_VERSION}").exists():
        return
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as clips, contextlib.chdir(clips):
        describe(folder / "sck.zarr")
    rows = StoredMatrix(folder / "sck.zarr")
    lazy_gram(rows, dtype="float64", chunk_size=2).store(folder / "gram.zarr")


if __name__ == "__main__":
    main()
