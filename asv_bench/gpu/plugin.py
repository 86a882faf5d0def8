"""The pytest plugin of the tests stage."""

import sys
from pathlib import Path

import pytest

# Hide Numba. A GPU never uses it, and each of pytest's workers would spend a minute compiling the
# kernels of the CPU's reference results.
sys.modules["numba"] = None


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, help="the file that lists each test as it ends")
    # A worker that replaces a crashed one must collect the same tests, though the file has grown.
    parser.addoption("--recorded", type=int, help="skip the tests on this many of its first lines")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # only the controlling process records
        config.pluginmanager.register(Recorder(config.getoption("record")))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    result = yield  # which draws the sample, so that it is the same in every part
    lines = config.getoption("record").read_text(encoding="utf-8").splitlines()
    ended = {line.partition(" ")[2] for line in lines[: config.getoption("recorded")]}
    items[:] = [item for item in items if item.nodeid not in ended]
    return result


class Recorder:
    """Notes each outcome and prints each failure as it happens, since the run may be cut short."""

    def __init__(self, file):
        self.file = file

    def pytest_collectreport(self, report):
        if report.failed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
        if report.when == "call" or not report.passed:
            with self.file.open("a", encoding="utf-8") as file:
                file.write(f"{report.outcome} {report.nodeid}\n")
