"""What the packages above this one use of it, beyond its public names."""

from tenskern.datasets._benchmarks._msr import SEQUENCES
from tenskern.datasets._formats._matlab import matlab_arrays
from tenskern.datasets._formats._numpy import load_arrays
from tenskern.datasets._formats._options import AmbiguousAxesWarning, UnreadFilesWarning
from tenskern.datasets._formats._rows import rows_of, table_lines
from tenskern.datasets._formats._text import is_number, parse_json
from tenskern.datasets._formats._tracks import body_gaps
from tenskern.datasets._opened import OpenedSequences
from tenskern.datasets._recordings import skeleton_files, takes_of
from tenskern.datasets._registry import SUMMARY as FORMATS
from tenskern.datasets._registry import is_plain

__all__ = [
    "FORMATS",
    "SEQUENCES",
    "AmbiguousAxesWarning",
    "OpenedSequences",
    "UnreadFilesWarning",
    "body_gaps",
    "is_number",
    "is_plain",
    "load_arrays",
    "matlab_arrays",
    "parse_json",
    "rows_of",
    "skeleton_files",
    "table_lines",
    "takes_of",
]
