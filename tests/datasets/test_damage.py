"""Fuzzing: a damaged file reads right, or raises a ValueError that names the file and the place.

Most formats have no checksum, so a changed digit is simply another number. What can be asked is
that cutting, or adding what is not data, never changes a value, and that any damage at all gives
either sequences that are sound or such an error.
"""

import io
import json
import os
import pickle
import re
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import savemat

from tenskern.datasets import read_sequences
from tenskern.skeleton import Layout
from tests.support import skeleton_files as files
from tests.support import tool_files as tools

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXAMPLES = int(os.environ.get("TENSKERN_FUZZ_EXAMPLES", 100))
fuzz = settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None)

RNG = np.random.default_rng(0)
X = RNG.uniform(100, 900, (4, 2, 3)).round(2)
FLAT = X.reshape(4, 6).tolist()
SCORED = (X / [1, 1, 1000]).round(2).reshape(4, 6).tolist()
NAMES = [f"{joint}_{entry}" for joint in ("hip", "knee") for entry in ("x", "y", "conf")]
TRIPLES = RNG.uniform(0.1, 1, (2, 18, 3)).round(2)


def table(*rows):
    return files.rows_text(rows, ",").encode()


def written(save, *content, **options):
    save(stream := io.BytesIO(), *content, **options)
    return stream.getvalue()


def saved(write, name, *content, **options):
    with TemporaryDirectory() as folder:
        write(Path(folder, name), *content, **options)
        return {name: Path(folder, name).read_bytes()}


PEOPLE = TRIPLES[:, :17]
SAMPLES = {
    "a.trc": tools.trc_text(X, ["hip", "knee"]).encode(),
    "mmpose.json": json.dumps(
        [{"frame_id": 3, "instances": [{"keypoints": PEOPLE[0].tolist()}]}]
    ).encode(),
    "objects.json": json.dumps(
        [{"keypoints": [{"x": x, "y": y} for x, y, _ in f]} for f in X.tolist()]
    ).encode(),
    **saved(tools.write_ultralytics, "yolo.json", PEOPLE, tracked=True),
    **saved(tools.write_ultralytics, "yolo.csv", PEOPLE),
    **saved(tools.write_ultralytics, "yolo.txt", PEOPLE),
    "wide.csv": table(["frame", *NAMES], *([t, *x] for t, x in enumerate(FLAT))),
    "tracks.csv": table(
        ["video", "time", "track_id", *NAMES],
        *(["walk", t // 2 / 4, t % 2, *x] for t, x in enumerate(FLAT)),
    ),
    "long.csv": table(
        ["frame", "keypoint_id", "keypoint_name", *"xyz"],
        *([t, j, "ab"[j], *X[t, j]] for t, j in np.ndindex(4, 2)),
    ),
    "bare.csv": table(*([f"{t}.jpg", t, *x] for t, x in enumerate(FLAT))),
    "deeplabcut.csv": b"scorer,s,s,s,s,s,s\nindividuals,a,a,a,b,b,b\nbodyparts,n,n,n,n,n,n\n"
    + table(["coords", *2 * ["x", "y", "likelihood"]], *([t, *x] for t, x in enumerate(FLAT))),
    "vicon.csv": b"Trajectories\n100\n,,S:a,,,S:b,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n"
    + table(["", "", *6 * ["mm"]], *([t, 0, *x] for t, x in enumerate(FLAT))),
    "a01_s01_e01_skeleton3D.txt": files.rows_text(RNG.uniform(size=(40, 4)).round(2)).encode(),
    "a.skeleton": files.ntu_text([[(7, RNG.uniform(size=(25, 3)).round(2))]]).encode(),
    "openpose.json": json.dumps({"people": [{"pose_keypoints_2d": x} for x in FLAT]}).encode(),
    "kinetics.json": files.kinetics_text({1: TRIPLES, 2: TRIPLES[:1]}).encode(),
    "coco.json": json.dumps(
        [{"image_id": t // 2, "keypoints": x, "idx": t % 2} for t, x in enumerate(SCORED)]
    ).encode(),
    "array.json": json.dumps(X.tolist()).encode(),
    "a.npy": written(np.save, X),
    "a.npz": written(np.savez_compressed, xyz=X, lengths=[1, 3]),
    "a.mat": written(savemat, {"fps": 30, "by": "me", "xyz": X}),
    "packed.mat": written(savemat, {"xyz": X}, do_compression=True),
    "a.pkl": pickle.dumps(files.pyskl_content(RNG), 4),
}
TABLES = [name for name in SAMPLES if name.endswith(".csv") and name != "yolo.csv"]
if all(map(find_spec, ["c3d", "h5py", "openpyxl", "pandas", "pyarrow"])):
    import pandas as pd

    ANIMALS = (X / [1, 1, 1000]).reshape(2, 2, 2, 3)
    SAMPLES |= saved(tools.write_deeplabcut, "deeplabcut.h5", ANIMALS)
    SAMPLES |= saved(tools.write_sleap, "sleap.h5", ANIMALS)
    SAMPLES |= saved(tools.write_matlab73, "hdf5.mat", xyz=X)
    SAMPLES |= saved(tools.write_c3d, "a.c3d", X, ["hip", "knee"])
    SAMPLES |= saved(tools.write_workbook, "a.xlsx", poses=[NAMES, *SCORED])
    SAMPLES |= saved(pd.DataFrame(SCORED, columns=NAMES).to_parquet, "a.parquet")
PIECES = [
    *(bytes([x]) for x in b'\0\n\r\t ",;|#-.09e[]{}:\xff\x81'),
    *(b"NaN", b"1e999", b"1e300", b"null", b"true", b"9" * 30, b"```", b"frame", b"x", b"[]"),
]
pieces = st.sampled_from(PIECES) | st.binary(max_size=4)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), pieces), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder, leg = tmp_path_factory.mktemp("damage"), Layout(["hip", "knee"], [(0, 1)], 0)

    def read(name, content):
        """The sequences, or else the error's message."""
        (folder / name).write_bytes(content)
        try:
            return read_sequences(folder / name, layout=leg if "bare" in name else None).sequences
        except ValueError as error:
            message = str(error)
        assert name in message
        return message

    return read


@pytest.mark.thorough
@pytest.mark.parametrize("name", SAMPLES)
@fuzz
@given(edits=edits)
def test_any_damage(read, name, edits):
    content = SAMPLES[name]
    for share, length, piece in edits:
        start = int(share * len(content))
        # Half of the edits keep the length, without which a binary file fails at once.
        content = content[:start] + piece + content[start + (length % 2 * length or len(piece)) :]
    found = read(name, content)
    for x in () if isinstance(found, str) else found:
        assert x.ndim in (3, 4)
        assert x.shape[-1] in (2, 3)
        assert not np.isinf(x).any()
        assert_array_equal(np.isnan(x).any(axis=-1), np.isnan(x).all(axis=-1))
    if name in ("a.npz", "packed.mat") and not isinstance(found, str):  # these have checksums
        assert_array_equal(np.concatenate(found), X)


@pytest.mark.parametrize("name", SAMPLES)
@settings(fuzz, max_examples=EXAMPLES // 20)
@given(share=st.floats(0.3, 1))
def test_a_cut_changes_no_value_but_the_last(read, name, share):
    whole, found = (read(name, SAMPLES[name][: int(x * len(SAMPLES[name]))]) for x in (1, share))
    assert not isinstance(whole, str)
    if not isinstance(found, str):
        kept = np.concatenate([x[~np.isnan(x)] for x in found])
        assert np.isin(kept, np.concatenate(whole, axis=None), invert=True).sum() <= 1
    elif not name.endswith((".npy", ".npz", ".mat", ".h5", ".c3d", ".xlsx", ".parquet")):
        assert re.search(r"(line|byte) \d|no rows of numbers|numbers a row", found)


@pytest.mark.parametrize("name", TABLES)
@settings(fuzz, max_examples=EXAMPLES // 20)
@given(row=st.integers(-3, -1), column=st.integers(-3, -2), word=st.text("ab-?.", min_size=1))
def test_text_in_a_coordinate_is_reported_with_its_place(read, name, row, column, word):
    rows = [line.split(",") for line in SAMPLES[name].decode().splitlines()]
    rows[row][column] = word
    place = f"line {len(rows) + row + 1}, column {len(rows[row]) + column + 1}:"
    assert place in read(name, table(*rows))


@pytest.mark.parametrize("name", TABLES)
@settings(fuzz, max_examples=EXAMPLES // 10)
@given(
    separator=st.sampled_from(",;\t|"),
    changes=st.sets(st.sampled_from(["commas", "upper", "quotes", "title", "blank", "fence"])),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_saving_a_table_again_changes_nothing(read, name, separator, changes, end, encoding):
    def spelt(cell):
        cell = re.sub(r"(?<=\d)\.(?=\d)", ",", cell) if "commas" in changes else cell
        cell = cell.upper() if "upper" in changes else cell
        return f'"{cell}"' if "quotes" in changes or separator in cell else cell

    lines = [separator.join(map(spelt, x.split(","))) for x in SAMPLES[name].decode().splitlines()]
    lines[-1:-1] = ["", 3 * separator] * ("blank" in changes)
    lines[:0] = ["Séance 3"] * ("title" in changes)
    text = end.join(["```", *lines, "```"] if "fence" in changes else lines)
    assert_array_equal(read(name, text.encode(encoding)), read(name, SAMPLES[name]))
