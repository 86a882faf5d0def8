"""How much memory this process may really use."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_memory() -> float:
    """In bytes, the least of physical memory, a container's limit and what ``ulimit`` leaves."""
    limit = _machine_memory()
    if sys.platform == "linux":
        import resource

        for kind, spent in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            allowed = resource.getrlimit(kind)[0]
            if allowed != resource.RLIM_INFINITY:
                limit = min(limit, max(0, allowed - getattr(psutil.Process().memory_info(), spent)))
    return limit


@cache
def _machine_memory() -> int:
    limits = [int(psutil.virtual_memory().total)]
    for file in _limit_files() if _MEMBERSHIP.exists() else ():
        with suppress(ValueError, OSError):  # a group without a limit says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """Where Linux keeps the limits of a container or a batch job, and of the groups above it."""
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:
                yield _GROUPS / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / "memory" / each / "memory.limit_in_bytes"
