"""The memory that a call allocates."""

import tracemalloc


def traced(call):
    """Its result, and the lower peak of two runs in bytes.

    Now and then Python rebuilds its table of interned strings, which pathlib adds to. That takes
    megabytes, but never happens twice running.
    """
    peaks = []
    for _ in range(2):
        tracemalloc.start()
        try:
            result = call()
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    return result, min(peaks)
