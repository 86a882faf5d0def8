"""A recording keeps its file's frame numbers and times."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern.datasets import open_sequences, read_sequences


def table(tmp_path, heading, marks, title=""):
    rows = [f"{mark},{100 + i},200" for i, mark in enumerate(marks)]
    (tmp_path / "a.csv").write_text("\n".join([title, f"{heading},hip_x,hip_y", *rows]))
    found = read_sequences(tmp_path / "a.csv")
    return found.sequences[0][:, 0, 0], found.timelines[0]


@pytest.mark.parametrize(
    ("numbers", "frames"),
    [
        ([500, 501, 503], [500, 501, 502, 503]),
        ([0, 5, 10, 15], [0, 5, 10, 15]),
        ([3, 8, 13, 28, 33], [3, 8, 13, 18, 23, 28, 33]),
        ([0, 5, 10, 15, 20, 22], [0, 5, 10, 15, 20, 22]),
        ([0, 33, 67, 100, 167], [0, 33, 67, 100, 134, 167]),
        ([0, 2, 5, 7, 10], [0, 2, 5, 7, 10]),
    ],
)
@pytest.mark.parametrize(("heading", "form"), [("frame", "{}"), ("image", "cam2_{:04}_v1.png")])
def test_frames_follow_each_other_at_the_files_step(tmp_path, numbers, frames, heading, form):
    x, timeline = table(tmp_path, heading, map(form.format, numbers))
    assert_array_equal(timeline.frames, frames)
    assert_array_equal(x[np.isin(frames, numbers)], 100 + np.arange(len(numbers)))
    assert np.isnan(x).sum() == len(frames) - len(numbers)
    assert timeline.fps is timeline.seconds is None


@pytest.mark.parametrize(
    ("title", "heading", "marks", "fps", "span"),
    [
        ("", "frame,time", ["10,1.0", "15,1.2", "20,1.4"], 25, (1.2, 1.6)),
        ("", "frame,time", ["10,1.0", "15,1.2", "20,"], 25, (1.2, 1.6)),
        ("", "Timestamp (ms)", [0, 40, 80], 25, (0.04, 0.12)),
        ("", "timestamp", [1.7e9, 1.7e9 + 0.5, 1.7e9 + 1], 2, (0.5, 1.5)),
        ("", "frame,fps", ["50,25", "51,25", "52,25"], 25, (2.04, 2.12)),
        ("# fps: 12.5", "frame", [0, 1, 2], 12.5, (0.08, 0.24)),
        ("Trajectories\n100", "Frame,Sub Frame", ["1,0", "2,0", "3,0"], 100, (0.01, 0.03)),
    ],
)
def test_times_and_rates(tmp_path, title, heading, marks, fps, span):
    _, timeline = table(tmp_path, heading, marks, title)
    assert timeline.fps == fps
    assert_allclose(timeline.span(1, 3, in_seconds=True), span)


def test_a_pause_in_the_times_leaves_empty_frames(tmp_path):
    x, timeline = table(tmp_path, "time", [0, 0.1, 0.23, 0.3, 3.3, 3.4])
    assert_array_equal(np.flatnonzero(~np.isnan(x)), [0, 1, 2, 3, 33, 34])
    assert_allclose(timeline.span(2, 34, in_seconds=True), (0.23, 3.4))


def test_times_without_a_unit_are_not_guessed(tmp_path):
    assert table(tmp_path, "time", [0, 33, 66])[1].seconds is None


@pytest.mark.parametrize("form", [int, "{}.jpg".format])
def test_results_with_a_stretch_that_shows_nobody(tmp_path, form):
    numbers = [*range(10), *range(90, 100)]
    entries = [{"image_id": form(t), "keypoints": [100 + t, 200, 0.9] * 17} for t in numbers]
    (tmp_path / "a.json").write_text(json.dumps(entries))
    for found in (read_sequences(tmp_path), open_sequences(tmp_path)):
        assert_array_equal(found.timelines[0].frames, range(100))
        assert_array_equal(np.flatnonzero(~np.isnan(found.sequences[0][0, :, 0, 0])), numbers)


def test_each_clip_and_each_array_has_its_own(tmp_path):
    rows = ["clip,frame,a_x,a_y", "walk,7,1,2", "walk,8,1,3", "run,40,1,2", "run,41,2,2"]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    np.savez(tmp_path / "b.npz", xy=np.ones((3, 1, 2)), fps=50)
    walk, run, array = read_sequences(tmp_path).timelines
    assert (walk.span(0, 2), run.span(1, 2), array.span(0, 3)) == ((7, 9), (41, 42), (0, 3))
    assert_allclose(array.span(1, 3, in_seconds=True), (0.02, 0.06))
