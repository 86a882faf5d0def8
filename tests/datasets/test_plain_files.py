"""Arrays and CSV, through `read_sequences`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import read_sequences
from tenskern.skeleton import KINECT_V1, Layout
from tests.support.skeleton_files import RESAVED, ntu_text, rows_text

LEG = Layout(["left_hip", "left_knee"], [(0, 1)], 0)
X = np.arange(18).reshape(3, 2, 3) * 1.25 - 4
FLAT = X.reshape(3, 6).tolist()
NAMES = [f"{joint}_{axis}" for joint in LEG.names for axis in "xyz"]
NUMBERED = [[t + 1, *row] for t, row in enumerate(FLAT)]
LONG = [[t, name, *X[t, j]] for t in range(3) for j, name in enumerate(LEG.names)]


def table(tmp_path, text, layout=LEG):
    (file := tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    (sequence,) = read_sequences(file, layout=layout).sequences
    return sequence


@pytest.mark.parametrize("form", RESAVED)
@pytest.mark.parametrize(
    "rows", [FLAT, [["frame", *NAMES], *NUMBERED], [["frame", "joint", *"xyz"], *LONG]]
)
def test_tables_as_people_save_them(tmp_path, rows, form):
    assert_array_equal(table(tmp_path, RESAVED[form](rows_text(rows))), X)


@pytest.mark.parametrize(
    "rows",
    [
        [row[::-1] for row in [["frame", *NAMES], *NUMBERED]],
        [["Time", *(f"Knee Left {a} (m)" for a in "XYZ"), *(f"HipLeft.{a}" for a in "xyz")]]
        + [[0.1, *row[3:], *row[:3]] for row in FLAT],
        [row[::-1] for row in [[f"{a}{j}" for j in (9, 10) for a in "xyz"], *FLAT]],
        [[*NAMES, "left_hip_score", "label"], *([*row, 0.9, "kick"] for row in FLAT)],
        [["left_knee", "", "", "left_hip", "", ""], 2 * [*"xyz"], *(r[3:] + r[:3] for r in FLAT)],
        [NAMES, 6 * ["mm"], *FLAT],
        [2 * [*"xyz"], *FLAT],
        [["", *range(6)], *NUMBERED],
        [range(6), *FLAT],
        [["frame", *"abcdef"], *NUMBERED],
        [["# " + NAMES[0], *NAMES[1:]], *FLAT],
        [["frame", "joint", *"xyz"], *LONG[::-1]],
    ],
)
def test_headers(tmp_path, rows):
    assert_array_equal(table(tmp_path, rows_text(rows, ",")), X)


def test_whole_numbers_are_not_taken_for_a_header(tmp_path):
    rows = np.arange(12).reshape(2, 6)
    assert_array_equal(table(tmp_path, rows_text(rows, ",")), rows.reshape(2, 2, 3))


def test_named_columns_need_no_layout(tmp_path):
    text = rows_text([NAMES, *FLAT], ";").replace(".", ",")
    assert_array_equal(table(tmp_path, text, None), X)


@pytest.mark.parametrize("blank", ["", "NaN", "NA", "#N/A"])
@pytest.mark.parametrize("header", [[], [NAMES]])
def test_missing_cells(tmp_path, blank, header):
    expected = X.copy()
    expected[0, 0] = expected[2, 1] = np.nan
    rows = [*header, [blank, *FLAT[0][1:]], FLAT[1], [*FLAT[2][:5], blank]]
    assert_array_equal(table(tmp_path, rows_text(rows, ",")), expected)


def test_bodies_and_skipped_frames(tmp_path):
    rows = [["person", "frame", *NAMES], ["b", 4, *FLAT[0]], ["a", 4, *FLAT[1]], ["b", 6, *FLAT[2]]]
    expected = np.full((2, 3, 2, 3), np.nan)
    expected[0, 0], expected[1, 0], expected[0, 2] = X
    assert_array_equal(table(tmp_path, rows_text(rows, ",")), expected)


def test_rows_of_other_joints_are_reported(tmp_path):
    with pytest.warns(UserWarning, match="left out .*'nose'"):
        table(tmp_path, rows_text([["frame", "joint", *"xyz"], *LONG, [0, "nose", 1, 2, 3]]))


@pytest.mark.parametrize(
    ("rows", "layout", "message"),
    [
        (FLAT, None, "give the layout"),
        ([[*row, 0.5] for row in FLAT[::-1]], LEG, "7 numbers a row, but 2 joints need 4 or 6"),
        ([NAMES, *FLAT[:2], FLAT[2][:4]], LEG, "line 4: expected 6 fields but found 4"),
        ([FLAT[0], NUMBERED[1]], LEG, "line 2: expected 6 fields but found 7"),
        ([NAMES, *NUMBERED], LEG, "line 2: expected 6 fields but found 7"),
        ([NAMES, FLAT[0], ["oops", *FLAT[1][1:]]], LEG, "line 3, column 1: 'oops'"),
        ([NAMES, 6 * ["1,234"]], LEG, "line 2, column 1: '1,234' .* no thousands marks"),
        ([NAMES, *FLAT, NAMES, *FLAT], LEG, "line 5, column 1: 'left_hip_x'"),
        ([["frame", *NAMES], *NUMBERED, *NUMBERED], LEG, "line 5: frame 1 was given on line 2"),
        ([NAMES[:5], FLAT[0][:5]], LEG, "no column for the z of left knee"),
        ([NAMES, *FLAT], KINECT_V1, "none is named 'hip_centre'"),
        ([[*"xyz"], FLAT[0][:3]], LEG, "needs the columns frame and joint"),
        ([NAMES], LEG, "no rows of numbers"),
        ([NAMES, 6 * ["NaN"]], LEG, "no body in any frame"),
    ],
)
def test_bad_tables(tmp_path, rows, layout, message):
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        table(tmp_path, rows_text(rows, ";"), layout)


def test_arrays(tmp_path):
    stack = np.stack([X + i for i in range(5)])
    np.save(tmp_path / "a.npy", X.astype(np.float32))
    np.save(tmp_path / "b.npy", stack)
    np.save(tmp_path / "c.npy", FLAT)
    np.savez(tmp_path / "d.npz", short=X[:1], long=X, labels=["a", "b"])
    np.savez(tmp_path / "e.npz", xyz=X, lengths=[1, 2])
    np.savez_compressed(tmp_path / "f.npz", xyz=stack[:2], lengths=[3, 2])
    found = read_sequences(tmp_path, layout=LEG)
    expected = {"a.npy": X, **{f"b.npy[{i}]": x for i, x in enumerate(stack)}, "c.npy": X}
    expected |= {"d.npz:short": X[:1], "d.npz:long": X, "e.npz:xyz[0]": X[:1]}
    expected |= {"e.npz:xyz[1]": X[1:], "f.npz:xyz[0]": X, "f.npz:xyz[1]": X[:2] + 1}
    assert found.names == [str(tmp_path / name) for name in expected]
    assert all(map(np.array_equal, found.sequences, expected.values()))
    assert found.sequences[0].dtype == np.float32
    assert_array_equal(read_sequences(tmp_path / "d.npz", key="long").sequences, [X])


def test_axes(tmp_path):
    bodies, file = np.stack([X, -X]), tmp_path / "a.npy"
    np.save(file, bodies)
    with pytest.warns(UserWarning, match="read as 2 sequences"):
        assert len(read_sequences(file)) == 2
    assert_array_equal(
        read_sequences(file, axes="bodies,frames,joints,coordinates").sequences, [bodies]
    )
    np.save(file, np.einsum("mtvc->ctvm", bodies)[None])
    with pytest.raises(ValueError, match="ST-GCN"):
        read_sequences(file)
    axes = ["sequences", "coordinates", "frames", "joints", "bodies"]
    assert_array_equal(read_sequences(file, axes=axes).sequences, [bodies])
    with pytest.raises(ValueError, match="axes must name frames"):
        read_sequences(file, axes="time,joints,coordinates")


class Marker:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickled_and_truncated_arrays(tmp_path, name, save):
    save(file := tmp_path / name, np.array([Marker(tmp_path / "ran")]))
    with pytest.raises(ValueError, match="pickled objects, which are never read"):
        read_sequences(file)
    assert not (tmp_path / "ran").exists()
    save(file, X)
    whole = file.read_bytes()
    for size in range(0, len(whole), 17):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"{name} is (not a NumPy file|damaged or cut short)"):
            read_sequences(tmp_path)


def test_files_that_do_not_go_together(tmp_path):
    with pytest.raises(ValueError, match="holds no skeleton files"):
        read_sequences(tmp_path)
    np.savez(tmp_path / "a.npz", world=X, image=X[..., :2])
    with pytest.raises(ValueError, match="world, image; give the key"):
        read_sequences(tmp_path)
    (tmp_path / "b.skeleton").write_text(ntu_text([[(1, np.ones((25, 3)))]]))
    with pytest.raises(ValueError, match="world has 2 joints, but the layout has 25"):
        read_sequences(tmp_path, key="world")


def test_abbreviated_sides_are_put_in_the_layouts_order(tmp_path):
    hips = Layout(["left_hip", "right_hip"], [(0, 1)], 0)
    header = [f"{joint}_{axis}" for joint in ("RHip", "LHip") for axis in "xyz"]
    assert_array_equal(table(tmp_path, rows_text([header, *FLAT]), hips), X[:, ::-1])


def test_stored_descriptors_among_the_files_are_passed_over(tmp_path):
    np.save(tmp_path / "a.npy", X)
    (tmp_path / "sck.zarr").mkdir()
    (tmp_path / "sck.zarr/zarr.json").write_text('{"zarr_format": 3}')
    assert len(read_sequences(tmp_path)) == 1
