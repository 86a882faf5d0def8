"""Writes the reference from each package's ``__all__`` and from the command line's parser.

It also turns code spans that name something public into links, so that the pages and the
docstrings need no roles and read well outside Sphinx.
"""

import argparse
import doctest
import inspect
import pkgutil
import re
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path
from textwrap import indent

from docutils import nodes
from sphinx import addnodes

import tenskern
from tenskern.cli._main import _parser

# Public names that mostly stand for an option or a symbol when they come without their package.
COMMON_WORDS = {
    *("distance", "exp", "geodesic", "kernel", "log", "main", "mean", "mirror", "operator"),
    *("ops", "uncertainty"),
}


@cache
def packages():
    """The library and its public packages."""
    names = [x.name for x in pkgutil.iter_modules(tenskern.__path__) if x.ispkg]
    return [tenskern, *(import_module(f"tenskern.{x}") for x in names if not x.startswith("_"))]


def members(package):
    """The public names that a package's page documents: each object has one page."""
    found = {name: getattr(package, name) for name in package.__all__}
    above = [] if package is tenskern else members(tenskern).values()
    return {
        name: x
        for name, x in found.items()
        if not inspect.ismodule(x) and not any(x is other for other in above)
    }


@cache
def targets():
    """Each way to write a public name, with the name in full."""
    full = [f"{package.__name__}.{name}" for package in packages() for name in members(package)]
    bare = Counter(name.rpartition(".")[2] for name in full)
    spellings = {}
    for name in full:
        last = name.rpartition(".")[2]
        if bare[last] == 1 and last not in COMMON_WORDS:
            spellings[last] = name
        spellings[name] = spellings[name.removeprefix("tenskern.")] = name
    return spellings | {x.__name__: x.__name__ for x in packages() if x is not tenskern}


def heading(text, line):
    return f"{text}\n{line * len(text)}\n"


def package_page(package):
    name, public = package.__name__, members(package)
    page = [
        heading(name, "="),
        f".. automodule:: {name}\n",
        ".. autosummary::\n   :nosignatures:\n",
    ]
    page.append("".join(f"   {member}\n" for member, x in public.items() if callable(x)))
    for member, x in public.items():
        if inspect.isclass(x):
            foreign = {c.__name__ for c in x.__mro__ if not c.__module__.startswith("tenskern.")}
            own = [
                key
                for cls in x.__mro__
                if cls.__name__ not in foreign
                for key, value in vars(cls).items()
                if not key.startswith("_") and not re.fullmatch(r"set_\w+_request", key)
                if inspect.isroutine(value) or isinstance(value, property)
            ]
            shown = f"   :members: {', '.join(dict.fromkeys(own))}\n" if own else ""
            page.append(f".. autoclass:: {member}\n{shown}")
        elif callable(x):
            page.append(f".. autofunction:: {member}\n")
        elif hasattr(x, "bones"):
            joints = f"{len(x.names)} joints: {', '.join(x.names)}"
            page.append(f".. data:: {member}\n\n   A `Layout` of {joints}.\n")
        else:
            page.append(namespace_entry(member, x))
    return "\n".join(page)


def namespace_entry(name, namespace):
    """An object that only holds functions, such as ``extend.ops``."""
    entry = [f".. data:: {name}\n", indent(f"{inspect.getdoc(namespace)}\n", "   ")]
    for key in (key for key in vars(type(namespace)) if not key.startswith("_")):
        function = getattr(namespace, key)
        entry.append(f"   .. function:: {key}({', '.join(inspect.signature(function).parameters)})")
        entry += ["      :no-index:\n", indent(f"{inspect.getdoc(function)}\n", "      ")]
    return "\n".join(entry)


def escaped(text):
    return re.sub(r"([*_`|\\])", r"\\\1", text)


def commands_page():
    page = [heading("Command line", "="), "``python -m tenskern`` is the same as ``tenskern``.\n"]
    (commands,) = (x for x in _parser()._actions if isinstance(x, argparse._SubParsersAction))
    for parser in commands.choices.values():
        formatter = argparse.HelpFormatter(parser.prog, width=84)
        formatter.add_usage(None, parser._actions, parser._mutually_exclusive_groups, prefix="")
        usage = "".join(f"   {line}\n" for line in formatter.format_help().splitlines())
        summary = parser.description[0].upper() + parser.description[1:].rstrip(".")
        page += [heading(parser.prog, "-"), f"{escaped(summary)}.\n"]
        page += [f".. code-block:: text\n\n{usage}", ".. rst-class:: options\n"]
        for action in sorted(parser._actions, key=lambda action: bool(action.option_strings)):
            if action.dest != "help" and action.help != argparse.SUPPRESS:
                about = formatter._expand_help(action) if action.help else ""
                if action.choices and not action.option_strings and not about:
                    about = f"one of {', '.join(action.choices)}"
                term = formatter._format_action_invocation(action)
                term = term if action.option_strings else action.metavar or action.dest
                page.append(f"``{term}``\n   {escaped(about) or '..'}\n")
    return "\n".join(page)


def write_pages(app):
    pages = {package.__name__: package_page(package) for package in packages()}
    listed = "".join(f"   {name}\n" for name in pages)
    pages["index"] = "\n".join(
        [
            heading("Python interface", "="),
            "These pages list every public name. Whatever they leave out is private.\n",
            f".. autosummary::\n\n{listed}",
            f".. toctree::\n   :hidden:\n\n{listed}",
        ]
    )
    pages["commands"] = commands_page()
    folder = Path(app.srcdir, "reference")
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.rst"):
        path.unlink()
    for name, text in pages.items():
        (folder / f"{name}.rst").write_text(text, encoding="utf-8")


def open_with_the_readme(app, page, source):
    """Put the README before the index's tables of contents, with its links seen from there."""
    if page == "index":
        readme = Path(app.srcdir).parent / "README.md"
        app.env.note_dependency(readme)
        text = re.sub(r"\]\((?!\w+:|#)", "](../", readme.read_text(encoding="utf-8"))
        source[0] = f"{text.replace('](../docs/', '](')}\n{source[0]}"


def escape_shapes(app, what, name, obj, options, lines):
    """The star in ``(n, *shape)`` starts no emphasis."""
    for i, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            parts = line.split("``")
            parts[::2] = [re.sub(r"(, |\()\*(?=\w[\w ]*[,)])", r"\1\\*", x) for x in parts[::2]]
            lines[i] = "``".join(parts)


def draw_example(app, what, name, obj, options, lines):
    """Show the picture that a plotting function's example makes."""
    if name.startswith("tenskern.plot.") and ">>> ax = " in inspect.getdoc(obj):
        examples = doctest.DocTestParser().get_examples(inspect.getdoc(obj))
        code = "".join(example.source for example in examples)
        lines += ["", ".. plot::", "", *(f"   {line}" for line in code.splitlines()), ""]


def link_names(app, doctree):
    package = app.env.docname.removeprefix("reference/")
    for span in list(doctree.findall(nodes.literal)):
        word = span.astext().partition("(")[0]
        nearby = word not in COMMON_WORDS and targets().get(f"{package}.{word}")
        name = nearby or targets().get(word)
        around = span.parent
        if name and not isinstance(around, addnodes.pending_xref | nodes.reference | nodes.title):
            link = addnodes.pending_xref("", refdomain="py", reftype="obj", reftarget=name)
            span.replace_self(link)
            link += span


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("source-read", open_with_the_readme)
    app.connect("autodoc-process-docstring", escape_shapes, priority=100)
    app.connect("autodoc-process-docstring", draw_example, priority=900)
    app.connect("doctree-read", link_names)
    return {"parallel_read_safe": True}
