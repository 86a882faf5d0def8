"""``tenskern fit`` on marked takes, and ``detect``'s frames and scores."""

import csv
import io
import json
from dataclasses import asdict

import numpy as np
import pytest

from tenskern.cli import main
from tenskern.cli._spans import Scores, read_spans
from tenskern.datasets import Recordings, Timeline
from tenskern.learn import ActionClassifier
from tenskern.learn._internal import Span
from tests.support.actions import UPPER, marked_take


def run(*arguments):
    return main([*map(str, arguments), "--no-progress"])


def write(folder, seeds, fps=1):
    folder.mkdir()
    lines = ["name,start,stop,label"]
    for seed in seeds:
        take, spans = marked_take(seed)
        np.save(folder / f"take{seed}.npy", take)
        lines += [f"take{seed},{a / fps:g},{b / fps:g},{label}" for a, b, label in spans]
    (folder / "spans.csv").write_text("\n".join(lines))
    return folder, "--labels", folder / "spans.csv"


def test_fit_learns_from_spans_and_detect_scores_against_them(tmp_path, capsys):
    (layout := tmp_path / "layout.json").write_text(json.dumps(asdict(UPPER)))
    training, model = write(tmp_path / "train", range(3), fps=30), tmp_path / "model"
    assert run("fit", *training, "--layout", layout, "--fps", 30, "-o", model) == 0
    assert "12 spans of 4 classes in 3 takes" in capsys.readouterr().out

    new, (take, spans) = write(tmp_path / "new", [9]), marked_take(9)
    assert run("detect", model, *new) == 0
    out, err = capsys.readouterr()
    found = [(x["label"], x["repetitions"], x["body"]) for x in csv.DictReader(io.StringIO(out))]
    assert found == [(x[2], "1", "0") for x in spans]
    assert "segment F1: 1.000 (4 of 4 found, 0 false alarms)" in err

    assert run("detect", model, *new, "--frames") == 0
    out, err = capsys.readouterr()
    labels = [x["label"] or None for x in csv.DictReader(io.StringIO(out))]
    assert labels == ActionClassifier.load(model).label_frames(take).tolist()
    assert "frame accuracy: " in err


def spans_in(tmp_path, table, fps=None):
    (file := tmp_path / "spans.csv").write_text(table)
    (tmp_path / "a.npy").touch()
    timeline = Timeline(range(100, 200, 2))
    takes = Recordings([np.ones((50, 1, 2))], [str(tmp_path / "a.npy")], None, timelines=[timeline])
    return read_spans(file, takes, fps)[0][0]


@pytest.mark.parametrize(
    "table",
    [
        "name,start,stop,label\na,110,125.0,x",
        "Video;Start (s);End (s);Behavior\na;11;12,5;x",
        "name,onset,offset,label\na,0:11,0:12.5,x",
        "name,start_ms,end_ms,label\na,11000,12500,x",
        "name,start_seconds,stop_seconds,start,stop,label\na,,,110,125,x",
        "name,start,stop,label\na,,,x\na,110,125,x",
        "name,start,stop,label\na,,,\na,110,125,x",
        "name,start,stop,label\na,110,125,x\na",
        "name,first_frame,last_frame,label\na,110,124,x",
    ],
)
def test_spans_are_in_the_files_own_frames_or_in_seconds(tmp_path, table):
    assert spans_in(tmp_path, table, fps=10) == [(5, 13, "x")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,150,202,y", "line 3 .* outside its take, whose frames run from 100 to 200"),
        ("a,150,140,y", "line 3 .* stop must come after"),
        ("a,118,140,y", "line 3 overlaps .*line 2"),
        ("a,130,soon,y", "line 3: the stop must be a number"),
        ("a,130,140,", "line 3: the label is missing"),
        ("a,130,,", "line 3: the label is missing"),
        ("a,13.5,14,y", "in seconds, but .* give --fps"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(ValueError, match=message):
        spans_in(tmp_path, f"name,start,stop,label\na,110,120,x\n{row}")


def test_a_row_without_a_span_cannot_change_the_subject(tmp_path):
    with pytest.raises(ValueError, match=r"line 3: .* another subject"):
        spans_in(tmp_path, "name,start,stop,label,subject\na,110,120,x,ann\na,,,,bob")


def test_whole_seconds_are_not_silently_taken_for_frames(tmp_path):
    with pytest.warns(UserWarning, match="read as frames.* start_seconds"):
        assert spans_in(tmp_path, "name,start,stop,label\na,102,108,x") == [(1, 4, "x")]
    assert spans_in(tmp_path, "name,start_frame,stop_frame,label\na,102,108,x") == [(1, 4, "x")]


def test_scores_leave_unlabelled_time_out():
    found, truth = [Span(0, 6, 1), Span(8, 10, 2)], [Span(0, 4, "a"), Span(4, 8, "b")]
    scores = Scores(background=False)
    scores.add(found, truth, 10, {1: "a", 2: "b"})
    assert scores.lines() == [
        "frame accuracy: 50.00% (4 of 8)",
        "  F1 of a: 0.800",
        "  F1 of b: 0.000",
        "segment F1: 0.667 (1 of 2 found, 0 false alarms)",
    ]
