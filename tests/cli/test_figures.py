import re
import sys
from argparse import Namespace
from importlib.util import find_spec

import numpy as np
import pytest

from tenskern.cli import main
from tenskern.cli._figures import Figures
from tenskern.datasets import ActionDataset
from tests.support.actions import UPPER, people
from tests.support.skeleton_files import write_utkinect

needs_matplotlib = pytest.mark.skipif(not find_spec("matplotlib"), reason="needs Matplotlib")


@pytest.fixture
def drawn(monkeypatch):
    """The figures that are saved, which are rendered small."""
    from matplotlib.figure import Figure

    figures, save = [], Figure.savefig

    def record(figure, stream, **options):
        figures.append(figure)
        figure.set_layout_engine(None)
        save(figure, stream, format=options["format"], dpi=20)

    monkeypatch.setattr(Figure, "savefig", record)
    return figures


def pictures(folder):
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in folder.iterdir())
    return sorted(path.name.removesuffix(".png") for path in folder.iterdir())


@needs_matplotlib
@pytest.mark.thorough
def test_demo(tmp_path, capsys, drawn):
    assert main(["demo", "--figures", str(tmp_path / "new" / "folder")]) == 0
    assert pictures(tmp_path / "new" / "folder") == [
        *("actions-embedding", "actions-gram", "actions-skeletons"),
        *("digits-embedding", "digits-gram", "pines-importance"),
    ]
    assert "digits-gram.png" in capsys.readouterr().err
    assert len(drawn[-1].axes) == 8


@needs_matplotlib
@pytest.mark.parametrize(
    ("classifier", "names"),
    [("svm", ["confusion", "embedding", "gram"]), ("action", ["confusion"])],
)
def test_evaluate(tmp_path, rng, capsys, drawn, classifier, names):
    write_utkinect(tmp_path, rng)
    flags = ["--protocol", "odd-even", "--classifier", classifier, "--no-progress"]
    assert main(["evaluate", "utkinect", str(tmp_path), *flags, f"--figures={tmp_path}/out"]) == 0
    assert pictures(tmp_path / "out") == [f"utkinect-{name}" for name in (*names, "skeletons")]
    last = capsys.readouterr().out.splitlines()[-1]
    right, total = map(int, re.match(r"accuracy: .*\((\d+) of (\d+)\)", last).groups())
    counts = drawn[0].axes[0].images[0].get_array()
    assert (np.trace(counts), counts.sum()) == (right, total)


@needs_matplotlib
@pytest.mark.thorough
def test_names_are_drawn_as_they_are(tmp_path, drawn):
    names, labels = {0: "$5_to_$10", 1: "_hidden"}, np.arange(2)
    figures = Figures(Namespace(figures=tmp_path, overwrite=False), [])
    figures.confusion("odd", names[0], labels, labels, names)
    figures.skeletons("odd", ActionDataset(people(0, 1)[0][:2], labels, None, UPPER, "ab", names))
    figures.kernel("odd", names[0], [np.eye(4)], np.arange(4) % 2, names)
    (confusion,), strips = drawn[0].axes, drawn[1].axes
    for texts in (
        confusion.get_xticklabels(),
        confusion.get_yticklabels(),
        [x.title for x in strips],
    ):
        assert [x.get_text() for x in texts] == list(names.values())
    assert confusion.get_xticklabels()[0].get_rotation() == 90
    assert len(pictures(tmp_path)) == 4


@needs_matplotlib
def test_a_file_in_the_folders_place_is_refused_before_any_work(tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert main(["evaluate", "ntu", "no-such-folder", "--figures", str(tmp_path / "taken")]) == 1
    assert "--figures takes a folder" in capsys.readouterr().err


def test_without_matplotlib_it_gives_the_install_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["demo", "--figures", str(tmp_path / "out")]) == 1
    captured = capsys.readouterr()
    assert "[plot]" in captured.err
    assert not captured.out
    assert not (tmp_path / "out").exists()
