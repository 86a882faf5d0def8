"""api.txt is a snapshot of the public names, signatures and command-line options.

It forbids nothing: it makes a change show in review. Rewrite it with ``python -m tests.test_api``,
and give the changelog an upgrade step for whatever is removed or has a new default.
"""

import argparse
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from types import FunctionType

import pytest

import tenskern
from tenskern._utils._extras import MissingExtraError
from tenskern.cli._main import _parser

SNAPSHOT = Path(__file__).with_name("api.txt")
COMMANDS = "the command line"
PACKAGES = [
    "tenskern",
    *(f"tenskern.{x.name}" for x in pkgutil.iter_modules(tenskern.__path__) if x.name[0] != "_"),
]


class Shown(str):
    def __repr__(self):
        return str(self)


def signature(function):
    """Names, kinds and defaults; annotations print differently from one Python to the next."""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=Shown(p.default.__name__) if inspect.isroutine(p.default) else p.default,
        )
        for p in inspect.signature(function).parameters.values()
        if p.name[0] != "_" and p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def is_ours(x):
    return str(getattr(x, "__module__", "")).partition(".")[0] == "tenskern"


def documented_attributes(cls):
    """The names under its docstring's "Attributes", which instances may alone have."""
    text = re.search(r"^Attributes\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(cls), re.M | re.S)
    entries = re.findall(r"^\w+(?:, \w+)*", text[1] if text else "", re.M)
    return {name for entry in entries for name in entry.split(", ")}


def class_lines(name, cls):
    ours = [base for base in cls.__mro__ if is_ours(base)]
    built = any("__init__" in vars(base) for base in ours)
    yield f"class {name}{signature(cls.__init__) if built else ''}"
    if foreign := {b.__name__ for c in ours for b in c.__bases__ if not is_ours(b)} - {"object"}:
        yield f"    is a {', '.join(sorted(foreign))}"
    members = {key for base in ours for key in vars(base)} | documented_attributes(cls)
    for member in sorted(members - set(inspect.signature(cls.__init__).parameters)):
        value = inspect.getattr_static(cls, member, None)
        if member in ("__call__", "__getitem__", "__iter__", "__len__"):
            yield f"    .{member}"
        elif member[0] == "_" or re.fullmatch(r"set_\w+_request", member):  # scikit-learn adds them
            continue
        elif isinstance(value, FunctionType | classmethod | staticmethod):
            yield f"    .{member}{signature(getattr(cls, member))}"
        else:
            yield f"    .{member}"


def package_lines(package):
    for name in sorted(package.__all__):
        value = getattr(package, name)
        if inspect.isclass(value):
            yield from class_lines(name, value)
        elif callable(value):
            yield name + signature(value)
        else:
            yield f"{name}: {type(value).__name__}"


def command_lines(parser):
    yield parser.prog
    commands = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            commands = action.choices
        elif action.dest != "help":
            facts = [
                "/".join(action.option_strings) or action.dest.upper(),
                action.choices and "{" + ",".join(map(str, action.choices)) + "}",
                {0: "(a flag)", None: ""}.get(action.nargs, f"(takes {action.nargs})"),
                action.required and action.option_strings and "(required)",
                action.default not in (None, argparse.SUPPRESS) and f"= {action.default!r}",
            ]
            yield "    " + " ".join(filter(None, facts))
    for name in sorted(commands):
        yield from command_lines(commands[name])


def section(title):
    if title == COMMANDS:
        return list(command_lines(_parser()))
    return list(package_lines(importlib.import_module(title)))


def snapshot():
    blocks = [block.strip().splitlines() for block in SNAPSHOT.read_text().split("## ")[1:]]
    return {title: lines for title, *lines in blocks}


@pytest.fixture(params=PACKAGES)
def package(request):
    try:
        return importlib.import_module(request.param)
    except MissingExtraError as error:
        pytest.skip(str(error))


def test_names_and_signatures_are_in_the_snapshot(package):
    assert section(package.__name__) == snapshot()[package.__name__], __doc__


def test_commands_and_packages_are_snapshot():
    assert list(snapshot()) == [*PACKAGES, COMMANDS], __doc__
    assert section(COMMANDS) == snapshot()[COMMANDS], __doc__


def test_nothing_is_public_by_accident(package):
    names = {*vars(package), *(x.name for x in pkgutil.iter_modules(package.__path__))}
    public = {x for x in names if x[0] != "_" and f"{package.__name__}.{x}" not in PACKAGES}
    assert public <= set(package.__all__)


def test_every_function_and_class_has_an_example(package):
    values = {name: getattr(package, name) for name in package.__all__}
    assert not [name for name, x in values.items() if callable(x) and ">>>" not in str(x.__doc__)]


if __name__ == "__main__":  # needs every extra, lest a package be dropped
    sections = ["\n".join([f"## {title}", *section(title)]) for title in [*PACKAGES, COMMANDS]]
    SNAPSHOT.write_text("\n\n".join(["Written by python -m tests.test_api", *sections]) + "\n")
