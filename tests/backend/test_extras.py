"""A missing extra gives a command that installs it, with or without a clone."""

import shlex
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest

from tenskern._utils._extras import PACKAGES, MissingExtraError, needs_extra

(SETUP := ConfigParser()).read(Path(__file__).parents[2] / "setup.cfg")


def message(extra):
    with pytest.raises(MissingExtraError) as caught, needs_extra(extra, "this"):
        import no_such_package  # noqa: F401
    return str(caught.value)


@pytest.mark.parametrize("extra", PACKAGES)
def test_the_command_names_the_extras_own_packages(extra):
    command = message(extra).partition("; run ")[2].partition(" (or, ")[0]
    assert shlex.split(command) == [
        "pip",
        "install",
        *SETUP["options.extras_require"][extra].split(),
    ]


@pytest.mark.thorough
def test_naming_a_missing_backend_gives_the_command():
    script = """
import sys
from tenskern import learn
from tenskern.cli import main

sys.modules.update(torch=None, cupy=None)
assert main(["demo", "--backend", "cupy"]) == 1
learn.ImageSetSubspaces(1, backend="pytorch").fit_transform([[[1.0, 2.0]]])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    lines = done.stderr.splitlines()
    assert lines[0].startswith("tenskern: error: the cupy backend needs cupy")
    assert 'run pip install "cupy-cuda12x' in lines[0]
    assert 'run pip install "torch' in lines[-1]


def test_what_tensorlys_pytorch_backend_imports_is_required():
    assert "\npackaging>=" in SETUP["options"]["install_requires"]
