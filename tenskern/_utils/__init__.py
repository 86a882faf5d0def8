"""Plumbing: checks of arguments, optional dependencies and progress bars."""

from tenskern._utils._extras import needs_extra
from tenskern._utils._memory import host_memory
from tenskern._utils._options import (
    check_choice,
    check_flag,
    check_int,
    check_number,
    check_positive,
)
from tenskern._utils._progress import progress_bar
from tenskern._utils._shared import Shared
from tenskern._utils._text import printable, printable_errors

__all__ = [
    "Shared",
    "check_choice",
    "check_flag",
    "check_int",
    "check_number",
    "check_positive",
    "host_memory",
    "needs_extra",
    "printable",
    "printable_errors",
    "progress_bar",
]
