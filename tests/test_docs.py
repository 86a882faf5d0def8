"""The README and the docs hold: their Python runs, their commands parse, and what they name exists.

The gallery's examples are run by the manual's build.
"""

import ast
import configparser
import inspect
import pkgutil
import re
import shlex
import sys
import textwrap
from importlib.util import find_spec
from itertools import groupby, takewhile
from pathlib import Path

import pytest
import tensorly as tl

from tenskern.cli._main import _parser

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
OPTIONAL = {
    *("cupy", "dask", "distributed", "jax", "matplotlib", "numba", "onnx", "onnxscript"),
    *("gpytorch", "torch", "zarr"),
}
THOROUGH = re.compile(r"torch\.(compile|onnx\.export)\(|Client\(|gpytorch")  # slow to start
PYTHON, SHELL = ("python", "py"), ("sh", "bash", "shell", "console", "")
SEPARATORS = {"$", "&", "&&", "||", "|", ";", ">"}
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```", re.MULTILINE)


def snippets(page, languages):
    """Each block, after as many empty lines as keep its line numbers."""
    text = PAGES[page]
    return [
        "\n" * text.count("\n", 0, found.start(2)) + textwrap.dedent(found[2])
        for found in FENCE.finditer(text)
        if found[1].strip() in languages
    ]


def commands(page):
    """The words of each shell command."""
    lines = "".join(snippets(page, SHELL)).replace("\\\n", " ").splitlines()
    return [
        list(words)
        for line in lines
        for between, words in groupby(shlex.split(line, comments=True), SEPARATORS.__contains__)
        if not between
    ]


def spans(text):
    return re.findall(r"`([^`]+)`", FENCE.sub("", text))


def skip_if_an_extra_is_missing(error):
    while error is not None:
        module = (getattr(error, "name", None) or "").partition(".")[0]
        if module in OPTIONAL and find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
        error = error.__cause__ or error.__context__


def check_public(span):
    """`package.name` or `package.name(option=value)` is public, and takes those options."""
    code = ast.parse(span.removeprefix("tenskern."), mode="eval").body
    call = code if isinstance(code, ast.Call) else ast.Call(code, [], [])
    package, name, *within = ast.unparse(call.func).split(".")
    try:
        module = pkgutil.resolve_name(f"tenskern.{package}:")
    except ImportError as error:
        skip_if_an_extra_is_missing(error)
        raise
    assert name in module.__all__
    found = pkgutil.resolve_name(f"{module.__name__}:{'.'.join([name, *within])}")
    if call.keywords:
        inspect.signature(found).bind_partial(**{keyword.arg: None for keyword in call.keywords})


def runs():
    """Each page's quick first blocks, and then all of them."""
    for page in PAGES:
        blocks = snippets(page, PYTHON)
        quick = list(takewhile(lambda code: not THOROUGH.search(code), blocks))
        if quick:
            yield pytest.param(page, quick, id=page)
        if blocks != quick:
            yield pytest.param(page, blocks, id=f"{page}-whole", marks=pytest.mark.thorough)


@pytest.mark.parametrize(("page", "blocks"), list(runs()))
@pytest.mark.every_case
def test_snippets_run(page, blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    try:
        for code in blocks:
            exec(compile(code, page, "exec"), names)
    except ImportError as error:
        skip_if_an_extra_is_missing(error)
        raise
    finally:
        tl.set_backend("numpy")
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_parse_and_name_real_extras_and_scripts(page):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for words in commands(page):
        if "tenskern" in words and words[0] not in ("cd", "git", "pip"):
            _parser().parse_args(words[words.index("tenskern") + 1 :])
        for word in words:
            if extras := re.fullmatch(r"(?:\.|tenskern)\[(.*?)\].*", word):
                assert set(extras[1].split(",")) <= set(setup["options.extras_require"])
            if re.match(r"(docs|examples|\.ci)/", word):
                assert (ROOT / word).exists()


def test_the_pages_were_understood():
    assert ["tenskern", "demo"] in commands("README.md")
    assert snippets("README.md", PYTHON)
    assert "epn.pool" in qualified_names("README.md")
    for page, text in PAGES.items():
        for language, _ in FENCE.findall(text):
            known = language.strip() in (*PYTHON, *SHELL, "text", "json", "{toctree}")
            assert known, f"nothing checks {page}'s {language} block"


EQUATIONS = [
    line.split("|")[-2]
    for line in PAGES["equations.md"].splitlines()
    if line.count(" | ") == 2 and not line.endswith("| tenskern |")
]


def test_each_name_in_the_tables_of_equations_exists():
    for span in sorted({span for cell in EQUATIONS for span in spans(cell)}):
        check_public(span)


def test_each_equation_has_a_name():
    assert len(EQUATIONS) > 40
    assert all(spans(cell) for cell in EQUATIONS)


def qualified_names(page):
    packages = "|".join(x.name for x in pkgutil.iter_modules([str(ROOT / "tenskern")]))
    return [x for x in spans(PAGES[page]) if re.match(rf"(tenskern\.)?({packages})\.\w", x)]


@pytest.mark.parametrize("page", [page for page in PAGES if qualified_names(page)])
def test_qualified_names_exist(page):
    for span in qualified_names(page):
        check_public(span)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES["README.md"]))
    assert linked == set(PAGES) - {"README.md", "index.md"}


def test_the_tests_that_pages_cite_exist():
    cited = re.findall(r"(tests/[\w/]+\.py)(?:::(\w+))?", "\n".join(PAGES.values()))
    assert cited
    for path, test in cited:
        source = (ROOT / path).read_text(encoding="utf-8")
        assert not test or f"def {test}(" in source, f"{path} has no {test}"
