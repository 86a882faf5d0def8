"""A pickle names a function or a class by its module. Those of the releases must still be found."""

import importlib
import pkgutil
from pathlib import Path

import pytest

NAMES = Path(__file__).with_name("pickled_names.txt").read_text().split()


@pytest.mark.parametrize("package", sorted({name.split(":")[0].split(".")[1] for name in NAMES}))
def test_the_public_names_of_a_release_are_found(package):
    if package == "nn":
        pytest.importorskip("torch")
    public = importlib.import_module(f"tenskern.{package}")
    for name in NAMES:
        if name.startswith((f"tenskern.{package}.", f"tenskern.{package}:")):
            found = pkgutil.resolve_name(name)  # if it has moved, list it in the migrations' MOVED
            assert found is getattr(public, name.split(":")[1])
