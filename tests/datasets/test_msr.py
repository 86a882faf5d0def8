import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import load_msr_action3d

POSES = np.arange(120).reshape(2, 20, 3) / 64 - 0.5
CLEAN = "".join(f"{x:.6f} {y:.6f} {z:.6f} 1.000000\n" for x, y, z in POSES.reshape(-1, 3))
NAME = "a03_s07_e01_skeleton3D.txt"


def load(folder, content=CLEAN, name=NAME, **options):
    file = folder / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_msr_action3d(folder, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", ", "),
        "x;y;z;confidence\n" + CLEAN.replace(" ", ";"),
    ],
    ids=range(8),
)
def test_reads_files_as_people_save_them(tmp_path, content):
    data = load(tmp_path, content, f"nested/{NAME}")
    assert_array_equal(data.sequences, [POSES])
    assert (data.labels, data.subjects, data.names) == ([3], [7], ["a03_s07_e01"])
    assert data.class_names[3] == "hammer"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no numbers"),
        (CLEAN[:-20], "line 40: expected 4 numbers"),
        (CLEAN[: CLEAN.rindex("\n", 0, -1)], "39 rows"),
        (CLEAN.replace("0.000000", "nan", 1), "line 11: 'nan'"),
        (CLEAN.replace("-0.500000", "oops", 1), "line 1: 'oops'"),
        (CLEAN.replace(".", ","), "decimals with a point"),
        ("120 80 669 1\n" * 20, "screen coordinates"),
    ],
    ids=range(7),
)
def test_names_the_file_and_the_fault(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"{NAME}.*{message}"):
        load(tmp_path, content)


def test_explains_the_wrong_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_msr_action3d(tmp_path / "absent")
    with pytest.raises(ValueError, match="no files named"):
        load_msr_action3d(tmp_path)
    with pytest.raises(ValueError, match="other download"):
        load(tmp_path, name="a01_s01_e01_skeleton.txt")
    load(tmp_path)
    with pytest.raises(ValueError, match="are both a03_s07_e01"):
        load(tmp_path, name=f"copy/{NAME}")


def test_leaves_out_the_corrupt_sequences(tmp_path):
    load(tmp_path)
    assert len(load(tmp_path, name="a13_s09_e02_skeleton3D.txt")) == 1
    assert len(load_msr_action3d(tmp_path, keep_corrupt=True)) == 2


def test_the_real_set(real_data):
    data = load_msr_action3d(real_data("msr_action3d"))
    assert (len(data), np.sum(data.subjects % 2), len(set(data.labels))) == (557, 284, 20)
    with pytest.raises(ValueError, match="screen coordinates"):
        load_msr_action3d(real_data("msr_screen_samples"))
