"""``tenskern fit --targets``, and ``predict`` with its models."""

import csv
import io

import numpy as np
import pytest
from scipy.io import savemat

from tenskern.cli import main
from tenskern.learn import TensorClassifier, TensorRegressor

X = np.random.default_rng(0).normal(size=(12, 1, 2))
Y = X[:, 0, 0].round(2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X)


def fit(text, *more, data="X.npy", targets="y.csv"):
    if text is not None:
        with open(targets, "w", encoding="utf-8", newline="") as stream:
            stream.write(text)
    return main(["fit", data, "--targets", targets, "-o", "model", "--no-progress", *more])


def predicted(capsys, *paths):
    capsys.readouterr()
    assert main(["predict", "model", *paths, "--no-progress"]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


@pytest.mark.parametrize(
    ("head", "row", "more"),
    [
        ("", "{y}\n", []),
        ("# dose\n", "{y}\n", []),
        ("\ufeffDose\r\n", "{comma}\r\n", []),
        (",dose\n", "{i},{y}\n", []),
        ("Trial 3\n\nid;age;y\n", "P{i};40;{comma}\n", []),
        ("label\tDose\n", "a\t{y}\n", ["--target", "dose"]),
    ],
)
def test_tables_as_users_save_them_give_the_librarys_regressor(capsys, head, row, more):
    rows = [row.format(i=i, y=y, comma=str(y).replace(".", ",")) for i, y in enumerate(Y)]
    assert fit(head + "".join(rows), *more) == 0
    mean, std = TensorRegressor().fit(X, Y).predict(X, return_std=True)
    found = predicted(capsys, "X.npy")
    assert found[3]["name"] == "X.npy:3"
    assert [float(x["value"]) for x in found] == pytest.approx(mean)
    assert [float(x["high"]) for x in found] == pytest.approx(mean + 1.6449 * std)


@pytest.mark.parametrize(("heading", "more"), [("subject", []), ("site", ["--groups", "Site"])])
def test_classes_with_groups(capsys, heading, more):
    labels, groups = np.where(Y > 0, "=up", "down"), np.arange(12) % 3
    rows = [f"{group},{label}\n" for group, label in zip(groups, labels, strict=True)]
    assert fit(f"{heading},way\n" + "".join(rows), *more) == 0
    assert "on held-out groups" in capsys.readouterr().out
    expected = TensorClassifier().fit(X, labels, groups).predict_proba(X).max(1)
    found = predicted(capsys, "X.npy")
    assert [x["class"] for x in found] == np.where(Y > 0, "'=up", "down").tolist()
    assert [float(x["probability"]) for x in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["data.npz", "data.mat"])
def test_one_archive_may_hold_both(capsys, name):
    arrays = {"X": X, "y": 1.0 * (Y > 0)}
    np.savez(name, **arrays) if name.endswith("npz") else savemat(name, arrays)
    assert fit(None, data=name, targets=name) == 0
    np.save("one.npy", X[5])
    labels = [int(x["label"]) for x in predicted(capsys, name, "one.npy")]
    assert labels == [*arrays["y"], arrays["y"][5]]


def test_a_folders_files_are_matched_by_name_and_may_differ_in_length(tmp_path, capsys):
    (tmp_path / "takes").mkdir()
    for i in range(6):
        np.save(f"takes/{i}.npy", np.full(2 + i % 2, i % 2))
    rows = [f"{i}.npy,{'ab'[i % 2]}\n" for i in reversed(range(6))]
    assert fit("name,label\n" + "".join(rows), data="takes") == 0
    assert "".join(x["class"] for x in predicted(capsys, "takes")) == "ababab"


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("y\n" + "1\n" * 11, [], "11 rows below its headings, but there are 12"),
        ("y\n" + "1.5\n" * 11 + "high\n", [], "line 13: 'high' is not a number"),
        ("y\n" + "1.5\n" * 11 + "NaN\n", [], "line 13: the y is missing"),
        ("y\n" + '"1,250"\n' * 12, [], "may mark thousands"),
        ("id,y\n" + "".join(f"{11 - i},1\n" for i in range(12)), [], "sort the table"),
        ("a,b\n" + "1,2\n" * 12, ["--target", "c"], "none is 'c'"),
        ("y\n" + "1\n2\n" * 6, ["--vertical", "y"], "for skeletons"),
    ],
)
def test_a_bad_table_is_named(tmp_path, capsys, text, more, message):
    assert fit(text, *more) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


def test_an_array_without_targets_asks_for_them(capsys):
    assert main(["fit", "X.npy", "-o", "model"]) != 0
    assert "with --targets" in capsys.readouterr().err


def test_targets_far_from_zero_keep_their_digits(capsys):
    assert fit("".join(f"{1e10 + y}\n" for y in Y)) == 0
    found = [float(x["value"]) - 1e10 for x in predicted(capsys, "X.npy")]
    assert found == pytest.approx(TensorRegressor().fit(X, Y).predict(X), abs=1e-3)
