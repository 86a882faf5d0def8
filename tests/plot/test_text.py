"""Users' names are drawn as they were typed."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from tenskern import plot

NAMES = ["$5_to_$10", "_hidden", r"a\$b $x$"]
X = np.random.default_rng(0).normal(size=(3, 4, 2))
Q = np.linalg.qr(X)[0]

NAMED = {
    "gram_matrix": lambda ax: plot.gram_matrix(np.eye(3), NAMES, ax=ax),
    "kernel_embedding": lambda ax: plot.kernel_embedding(
        np.eye(3), [0, 1, 2], class_names=NAMES, ax=ax
    ),
    "mode_factors": lambda ax: plot.mode_factors(X, names=NAMES, ax=ax),
    "principal_angles": lambda ax: [plot.principal_angles(Q[0], Q, label=x, ax=ax) for x in NAMES],
    "timeline": lambda ax: plot.timeline([(0, 5, x) for x in NAMES], [], ax=ax),
    "uncertainty": lambda ax: plot.uncertainty(list(X**2), names=NAMES, ax=ax),
}


def drawn(ax):
    """The strings of the finished picture; typeset formulas come in pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture := io.StringIO(), format="svg")
    return {x.text for x in ElementTree.fromstring(picture.getvalue()).findall(".//{*}text")}


@pytest.mark.parametrize("name", NAMED)
def test_names_are_drawn_as_they_are(name, ax):
    NAMED[name](ax)
    assert set(NAMES) <= drawn(ax)


def test_the_callers_own_legend_entries_stay_formulas(ax):
    ax.plot([1, 2], label=r"$\alpha$")
    ax.bar([1], [1], label="bars")
    plot.principal_angles(Q[0], Q, label="_ours", ax=ax)
    assert [x.get_text() for x in ax.get_legend().get_texts()] == [r"$\alpha$", "_ours", "bars"]
    assert r"$\alpha$" not in drawn(ax)
