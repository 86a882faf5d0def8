"""The pytest plugin of the tests stage."""

import os
import sys

# Hide Numba. A GPU never uses it, and each of pytest's workers would spend a minute compiling the
# kernels of the CPU's reference results.
sys.modules["numba"] = None


def pytest_runtest_logreport(report):
    """Print each failure as it happens, since the run may be cut short."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
