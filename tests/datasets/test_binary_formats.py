"""HDF5, Parquet, Excel, C3D, TRC and data frames; and the files of a folder that are not read."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern.datasets import open_sequences, read_sequences
from tenskern.skeleton import Layout
from tests.datasets.test_plain_files import Marker
from tests.support import tool_files as tools
from tests.support.skeleton_files import rows_text

POSES = np.random.default_rng(0).uniform([100, 100, 0.3], [400, 400, 1], (2, 4, 2, 3)).round(2)
MARKERS = np.random.default_rng(1).uniform(100, 900, (5, 2, 3)).round()
HEADINGS = ["frame", "nose_x", "nose_y", "tail_x", "tail_y"]
ROWS = [[500 + t, *x.ravel().tolist()] for t, x in enumerate(POSES[0, ..., :2])]
BACKWARDS = Layout(["tail", "nose"], [(0, 1)], 0)
WRITERS = {
    "deeplabcut": tools.write_deeplabcut,
    "pandas": tools.write_fixed_frame,
    "sleap": tools.write_sleap,
    "sleap-io": lambda file, poses: tools.write_sleap(file, poses, frames_first=True),
}


@pytest.mark.parametrize("tool", WRITERS)
def test_animals_in_hdf5(tmp_path, tool):
    poses = POSES.copy()
    poses[1, 2] = np.nan if "sleap" in tool else -1
    WRITERS[tool](tmp_path / "a.h5", poses)
    expected = np.where(poses[..., 2:] > 0, poses[..., :2], np.nan)
    assert_array_equal(open_sequences(tmp_path).sequences[0], expected)
    expected[poses[..., 2] <= 0.5] = np.nan
    found = read_sequences(tmp_path, layout=BACKWARDS, min_confidence=0.5)
    assert_array_equal(found.sequences, [expected[:, :, ::-1]])


def test_deeplabcuts_two_copies_are_one_recording(tmp_path):
    tools.write_deeplabcut(tmp_path / "aDLC_1.h5", POSES[:1], first=7)
    labels = zip(
        ["scorer", "bodyparts", "coords"], *tools.deeplabcut_labels(POSES[:1]), strict=True
    )
    rows = [[7 + t, *x] for t, x in enumerate(tools.side_by_side(POSES[:1]))]
    (tmp_path / "aDLC_1.csv").write_text(rows_text([*labels, *rows], ","))
    (tmp_path / "aDLC_1_meta.pickle").touch()
    for path in (tmp_path, tmp_path / "aDLC_1.h5"):
        found = read_sequences(path)
        assert_array_equal(found.sequences, POSES[:1, ..., :2])
        assert found.timelines[0].span(0, 4) == (7, 11)
    tools.write_deeplabcut(tmp_path / "aDLC_1.h5", POSES[1:])
    assert len(read_sequences(tmp_path)) == 2


def test_pickled_labels_run_no_code(tmp_path):
    tools.write_deeplabcut(tmp_path / "a.h5", POSES, labels=[Marker(tmp_path / "ran")])
    with pytest.raises(ValueError, match=r"a\.h5.*open, which is never built"):
        read_sequences(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_reads_nothing_from_other_files(tmp_path, kind):
    h5py, other = pytest.importorskip("h5py"), str(tmp_path / "other")
    with h5py.File(other, "w") as root:
        root["xyz"] = MARKERS
    with h5py.File(tmp_path / "a.h5", "w") as root:
        if kind == "link":
            root["xyz"] = h5py.ExternalLink(other, "xyz")
        elif kind == "storage":
            root.create_dataset("xyz", MARKERS.shape, "u1", external=[(other, 0, MARKERS.size)])
        else:
            parts = h5py.VirtualLayout(MARKERS.shape, float)
            parts[:] = h5py.VirtualSource(other, "xyz", MARKERS.shape)
            root.create_virtual_dataset("xyz", parts)
    with pytest.raises(ValueError, match="holds no plain numeric array"):
        read_sequences(tmp_path / "a.h5", key="xyz")


@pytest.mark.parametrize("name", ["xyz", "tracks"])
def test_a_small_hdf5_file_that_claims_terabytes(tmp_path, name):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as root:
        root.create_dataset(name, (10, 2, 25, 10**10), float, chunks=(1, 2, 25, 10))
        root["node_names" if name == "tracks" else "notes"] = np.array(["a"], "S")
    with pytest.raises(ValueError, match="unpacks to 40,000.0 GB, and the limit is 50.0 GB"):
        read_sequences(tmp_path)


def test_tables_that_unpack_past_the_limits(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    text = pytest.importorskip("pandas").DataFrame(
        {"note": ["x" * 1000] * 3000, "a_x": 1, "a_y": 2}
    )
    text.to_parquet(tmp_path / "a.parquet")
    tools.write_workbook(tmp_path / "a.xlsx", poses=[["x" * 30_000] * 40])
    monkeypatch.setattr("tenskern.datasets._formats._limits.MAX_BINARY_BYTES", 10**6)
    monkeypatch.setattr("tenskern.datasets._formats._rows.MAX_TEXT_BYTES", 10**6)
    for file in tmp_path.iterdir():
        assert file.stat().st_size < 10**5
        with pytest.raises(ValueError, match="unpacks to .* and the limit is 1.0 MB"):
            read_sequences(file)


def test_arrays_in_matlabs_and_plain_hdf5(tmp_path):
    tools.write_matlab73(tmp_path / "a.mat", xyz=MARKERS, fps=25.0)
    with pytest.importorskip("h5py").File(tmp_path / "b.h5", "w") as root:
        root["take/xyz"], root["fps"] = MARKERS, 25
    found = read_sequences(tmp_path)
    assert_array_equal(found.sequences, [MARKERS, MARKERS])
    assert [x.fps for x in found.timelines] == [25, 25]


@pytest.mark.parametrize("suffix", ["c3d", "trc"])
def test_motion_capture(tmp_path, suffix):
    markers, file = MARKERS.copy(), tmp_path / f"a.{suffix}"
    markers[2, 1] = np.nan
    if suffix == "c3d":  # the third marker has no label
        tools.write_c3d(file, markers[:, [0, 1, 0]], [*tools.NODES, "*2"], rate=50.0)
    else:
        file.write_text(tools.trc_text(markers, tools.NODES, rate=50))
    found = read_sequences(tmp_path, layout=BACKWARDS)
    assert_array_equal(found.sequences, [markers[:, ::-1]])
    (timeline,) = found.timelines
    assert (timeline.fps, timeline.span(0, 5)) == (50, (1, 6))
    assert_allclose(timeline.span(0, 5, in_seconds=True), (0, 0.1))


def test_a_cut_c3d_file_is_refused(tmp_path):
    tools.write_c3d(file := tmp_path / "a.c3d", MARKERS.repeat(20, axis=0), tools.NODES)
    file.write_bytes(file.read_bytes()[:-1024])
    with pytest.raises(ValueError, match=r"cut short: it ends after \d+ of its 100 frames"):
        read_sequences(file)


def test_workbooks(tmp_path):
    rows = [["Session 3"], [], HEADINGS, *ROWS[:3], [503, *ROWS[3][1:3]]]
    expected = POSES[0, ..., :2].copy()
    expected[3, 1] = np.nan
    tools.write_workbook(tmp_path / "a.xlsx", poses=rows)
    (tmp_path / "~$a.xlsx").touch()
    assert_array_equal(read_sequences(tmp_path).sequences, [expected])
    tools.write_workbook(tmp_path / "a.xlsx", notes=[["by", "me"]], poses=rows)
    with pytest.raises(ValueError, match=r"the sheets \['notes', 'poses'\]; give one as the key"):
        read_sequences(tmp_path)
    assert_array_equal(read_sequences(tmp_path, key="poses").sequences, [expected])


@pytest.mark.parametrize("kind", ["wide", "indexed", "long", "levels", "nullable", "clock"])
def test_data_frames_and_parquet(tmp_path, kind):
    pd, expected = pytest.importorskip("pandas"), POSES[0, ..., :2].copy()
    pytest.importorskip("pyarrow")
    table = pd.DataFrame(ROWS, columns=HEADINGS)
    if kind == "indexed":
        table = table.set_index("frame")
    elif kind == "long":
        rows = [(t, tools.NODES[j], *expected[t, j]) for t, j in np.ndindex(4, 2)]
        table = pd.DataFrame(rows, columns=["frame", "joint", "x", "y"])
    elif kind == "levels":
        names = ["scorer", "individuals", "bodyparts", "coords"]
        columns = pd.MultiIndex.from_tuples(tools.deeplabcut_labels(POSES), names=names)
        table, expected = pd.DataFrame(tools.side_by_side(POSES), columns=columns), POSES[..., :2]
    elif kind == "nullable":
        table = table.convert_dtypes()
        table.loc[1, "nose_x"], expected[1, 0] = pd.NA, np.nan
    elif kind == "clock":
        table["timestamp"] = pd.date_range("2024-01-01", periods=4, freq="40ms")
    table.to_parquet(tmp_path / "a.parquet")
    for found in (read_sequences(table), read_sequences(tmp_path)):
        assert_array_equal(found.sequences, [expected])
        assert found.timelines[0].fps == (25 if kind == "clock" else None)
    assert read_sequences([table, table]).names == ["table 0", "table 1"]


@pytest.mark.parametrize(
    ("name", "module"),
    [("a.h5", "h5py"), ("a.parquet", "pandas"), ("a.xlsx", "openpyxl"), ("a.c3d", "c3d")],
)
def test_without_the_extra_the_error_gives_the_command(tmp_path, monkeypatch, name, module):
    (tmp_path / name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'{name} needs {module}.*pip install.* "{module}>='):
        read_sequences(tmp_path)


@pytest.mark.parametrize("name", ["b.bvh", "b.xls", "b.slp", "b.pkl", "b.csv.gz", "b.txt", "b"])
def test_a_folder_names_what_it_does_not_read(tmp_path, name):
    text = rows_text([HEADINGS, *ROWS], ",")
    for other in (name, "a.mp4", "README.md", "Thumbs.db"):
        (tmp_path / other).write_text(text)
    (tmp_path / "notes.txt").write_text("Filmed on 3 May 2024, at 30 fps.")
    with pytest.raises(ValueError, match=f"no skeleton files: [^,]*{name} could hold poses"):
        read_sequences(tmp_path)
    (tmp_path / "a.csv").write_text(text)
    with pytest.warns(UserWarning, match=f"^[^,]*{name} could hold poses"):
        assert len(read_sequences(tmp_path)) == 1
    (tmp_path / name).rename(tmp_path / "b.csv")
    assert len(read_sequences(tmp_path)) == 2


@pytest.mark.parametrize("levels", [None, ["joint", "axis"]])
def test_a_named_index_below_two_rows_of_headings_numbers_the_frames(tmp_path, levels):
    pandas = pytest.importorskip("pandas")
    columns = pandas.MultiIndex.from_product([tools.NODES, ["x", "y"]], names=levels)
    index = pandas.RangeIndex(500, 504, name="frame")
    table = pandas.DataFrame([row[1:] for row in ROWS], index, columns)
    table.to_csv(tmp_path / "a.csv")
    for found in (read_sequences(table), read_sequences(tmp_path)):
        assert_array_equal(found.sequences, POSES[:1, ..., :2])
        assert found.timelines[0].span(0, 4) == (500, 504)


def test_dates_give_the_frame_rate(tmp_path):
    pandas = pytest.importorskip("pandas")
    dates = pandas.date_range("2024", periods=4, freq="40ms")
    table = pandas.DataFrame([row[1:] for row in ROWS], dates, HEADINGS[1:])
    table.to_csv(tmp_path / "a.csv", index_label="timestamp")
    assert [read_sequences(x).timelines[0].fps for x in (table, tmp_path)] == [25, 25]


def test_parquet_with_a_list_of_keypoints_in_each_cell(tmp_path):
    pandas, _ = map(pytest.importorskip, ("pandas", "pyarrow"))
    expected = POSES[:1, ..., :2].copy()
    cells = [None if t == 2 else x.tolist() for t, x in enumerate(expected[0])]
    pandas.DataFrame({"frame": range(4), "keypoints": cells}).to_parquet(tmp_path / "a.parquet")
    expected[0, 2] = np.nan
    assert_array_equal(read_sequences(tmp_path).sequences, [expected])


def test_hdf5_keeps_a_rate_in_its_attributes_and_the_name_of_an_index(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as root:
        root["xyz"], root.attrs["fps"] = MARKERS, 25
    with pytest.importorskip("h5py").File(tmp_path / "b.h5", "w") as root:
        root.create_group("table").attrs["pandas_type"] = np.bytes_("frame")
        root["table/axis0"] = root["table/block0_items"] = np.array(["x0", "y0", "x1", "y1"], "S")
        root["table/axis1"], root["table/block0_values"] = (
            np.arange(500, 504),
            np.array(ROWS)[:, 1:],
        )
        root["table/axis1"].attrs["name"] = np.bytes_("frame")
    assert read_sequences(tmp_path / "a.h5").timelines[0].fps == 25
    assert read_sequences(tmp_path / "b.h5").timelines[0].span(0, 4) == (500, 504)


def test_hdf5_that_needs_a_plug_in_is_not_called_damaged(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as root:
        root.create_dataset("xyz", data=MARKERS, compression=32001, allow_unknown_filter=True)
    with pytest.raises(ValueError, match="compressed by a plug-in; save it with"):
        read_sequences(tmp_path)
