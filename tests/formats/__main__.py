"""Writes the files of every format's current version: ``python -m tests.formats``.

Run it before a release, with every extra installed. Files that exist are left alone.
"""

from tests.formats import (
    write_action_model,
    write_checkpoint,
    write_estimators,
    write_layers,
    write_matrices,
)

if __name__ == "__main__":
    for writer in (
        write_action_model, write_checkpoint, write_estimators, write_layers, write_matrices
    ):  # fmt: skip
        writer.main()
