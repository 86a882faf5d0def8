"""How much memory this process may really use."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# Where a container's limit stands, under versions 2 and 1 of Linux's control groups.
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def host_memory() -> float:
    """In bytes, the least of physical memory, a container's limit, and what ``ulimit`` leaves."""
    limit = _machine_memory()
    if sys.platform == "linux":
        import resource

        # Each limit, and the field of statm that counts the pages already spent against it.
        for kind, field in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
            allowed = resource.getrlimit(kind)[0]
            if allowed != resource.RLIM_INFINITY:
                pages = int(Path("/proc/self/statm").read_text().split()[field])
                limit = min(limit, max(0, allowed - pages * resource.getpagesize()))
    return limit


@cache
def _machine_memory() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)
