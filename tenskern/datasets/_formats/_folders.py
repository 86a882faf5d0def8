"""Finding a data set's files wherever its archive was unpacked."""

import os
from pathlib import Path

from tenskern.datasets._formats._limits import check_nesting


def files_below(folder: Path) -> list[Path]:
    """The files in and below a folder, sorted, without hidden ones and macOS's archive litter."""
    if not folder.exists():
        raise FileNotFoundError(f"{folder} does not exist")
    if not folder.is_dir():
        raise ValueError(f"{folder} is a file; pass the folder of unpacked skeleton files")
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        check_nesting(folder, len(Path(parent).parts) - len(folder.parts))
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(Path(parent, name)) not in visited
        ]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def note_once(found: dict[str, Path], name: str, file: Path) -> None:
    """Record the file that holds `name`; two copies of a data set are ambiguous."""
    if found.setdefault(name, file) != file:
        raise ValueError(f"{found[name]} and {file} are both {name}; pass one of the folders")


def _fail(error: OSError) -> None:
    raise error
