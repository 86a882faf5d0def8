"""What the packages above this one use of it, beyond its public names."""

from tenskern.datasets._arrays import _DAMAGE
from tenskern.datasets._json import parse_json
from tenskern.datasets._msr import SEQUENCES
from tenskern.datasets._opened import OpenedSequences
from tenskern.datasets._recordings import _ARRAYS, _TABLES, FORMATS, skeleton_files, takes_of
from tenskern.datasets._table import is_number, read_text

__all__ = [
    "FORMATS",
    "SEQUENCES",
    "_ARRAYS",
    "_DAMAGE",
    "_TABLES",
    "OpenedSequences",
    "is_number",
    "parse_json",
    "read_text",
    "skeleton_files",
    "takes_of",
]
