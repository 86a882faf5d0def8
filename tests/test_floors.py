"""The versions that .ci/oldest tests are the floors that the package claims."""

import re
from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parent.parent


def versions(text, relation):
    found = re.findall(rf"^([\w-]+)(?:\[.*\])?{relation}([\d.]+)(?:,<.*)?$", text, re.MULTILINE)
    return {name: re.sub(r"(\.0)+$", "", version) for name, version in found}


def test_the_oldest_versions_are_the_floors():
    (setup := ConfigParser()).read(ROOT / "setup.cfg")
    tested = ("test", "dask", "formats", "numba", "plot")
    extras = [setup["options.extras_require"][x] for x in tested]
    claimed = "\n".join([setup["options"]["install_requires"], *extras])
    assert versions((ROOT / ".ci/oldest.txt").read_text(), "==") == versions(claimed, ">=") != {}
