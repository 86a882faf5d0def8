"""Every public function and class can be used from its own entry in the reference."""

import inspect
import re

from tests.test_api import package  # noqa: F401

HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^([\w*, ]+?)(?: :.*)?\n +\S", re.MULTILINE)
DEFERRAL = re.compile(
    r"\b(as (they were )?for|(are|is) (those|that) of)\s+`[\w.]+`(?!\s+above)", re.I
)


def faults(x):
    """What the docstring of a function or class lacks."""
    text = inspect.cleandoc(x.__doc__)
    summary, *rest = HEADING.split(text)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    entries = ENTRY.findall(sections.get("Parameters", "") + sections.get("Attributes", ""))
    described = {name.strip("* ") for entry in entries for name in entry.split(",")}
    built = inspect.isfunction(x) or inspect.isfunction(x.__init__)
    names = inspect.signature(x).parameters if built else ()
    if missing := [name for name in names if name[0] != "_" and name not in described]:
        yield f"does not describe {', '.join(missing)}"
    if summary.startswith("``"):
        yield "opens with code, not with the object's name"
    if deferral := DEFERRAL.search(text):
        yield f"sends the reader elsewhere: {deferral[0]}"
    if not {"References", "See Also"} & set(sections):
        yield "has neither References nor See Also"


def test_public_docstrings_stand_alone(package):  # noqa: F811
    public = {name: getattr(package, name) for name in package.__all__}
    assert not [f"{name} {y}" for name, x in public.items() if callable(x) for y in faults(x)]


def test_each_fault_is_noticed():
    def vague(x, rank, *, order=3):
        """``x^rank``.

        Parameters
        ----------
        x : (..., d)
        rank
            As for `hosvd`.
        """

    assert list(faults(vague)) == [
        "does not describe x, order",
        "opens with code, not with the object's name",
        "sends the reader elsewhere: As for `hosvd`",
        "has neither References nor See Also",
    ]
