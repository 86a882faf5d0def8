"""Input past a limit is refused before the work starts, with its size and the limit."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from scipy.io import savemat

from tenskern.datasets import read_sequences
from tenskern.datasets._formats import _limits

# Each body is seen for three frames, long after the one before.
TRACKS = "frame,body,a_x,a_y\n" + "".join(
    f"{900 * body + frame},{body},1,2\n" for body in range(3000) for frame in range(3)
)


def sparse(file, size, start=b""):
    with file.open("wb") as stream:
        stream.write(start)
        stream.truncate(size)


def claiming(file, size):
    """An archive whose directory says that its array unpacks to `size` bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("xyz.npy", b"\x93NUMPY")
        archive.getinfo("xyz.npy").file_size = size


def crowd(file):
    file.write_text(json.dumps([{"image_id": 0, "keypoints": [1, 1, 1]}] * 1001))


PAST_A_LIMIT = {
    "big.csv": (lambda f: sparse(f, 3 * 10**9), "has 3.0 GB, and the limit is 2.0 GB"),
    "big.json": (lambda f: sparse(f, 3 * 10**9), "has 3.0 GB, and the limit is 2.0 GB"),
    "big.skeleton": (lambda f: sparse(f, 3 * 10**9), "has 3.0 GB, and the limit is 2.0 GB"),
    "big.npy": (lambda f: sparse(f, 6 * 10**10), "has 60.0 GB, and the limit is 50.0 GB"),
    "big.pkl": (lambda f: sparse(f, 6 * 10**10), "has 60.0 GB, and the limit is 50.0 GB"),
    "bomb.npz": (lambda f: claiming(f, 10**11), "unpacks to 100.0 GB, and the limit is 50.0 GB"),
    "deep.json": (lambda f: f.write_text("[" * 10**5), "100,000 levels, and the limit is 100"),
    "deep.pkl": (lambda f: f.write_bytes(b"]" * 999 + b"a" * 998 + b"."), "the limit is 100"),
    "crowd.json": (crowd, "1,001 people in frame 0, and the limit is 1,000"),
}
PAST_MEMORY = {
    "large.csv": lambda f: sparse(f, 15 * 10**8),
    "large.npy": lambda f: sparse(f, 10**10, b"\x93NUMPY"),
    "large.npz": lambda f: claiming(f, 10**10),
    "large.pkl": lambda f: sparse(f, 10**10),
    "tracks.csv": lambda f: f.write_text(TRACKS),
}
sparse_files = pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")


@sparse_files
@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_stated_limits(tmp_path, name):
    write, message = PAST_A_LIMIT[name]
    write(file := tmp_path / name)
    with pytest.raises(ValueError, match=f"{name} .*{message}"):
        read_sequences(file)
    file.unlink()


def test_brackets_in_text_are_not_nesting(tmp_path):
    entry = {"image_id": '\\"' + "[" * 200, "keypoints": [1, 2, 1]}
    (tmp_path / "a.json").write_text(json.dumps([entry]))
    assert read_sequences(tmp_path).sequences[0].tolist() == [[[[1, 2]]]]


def test_small_files_that_unpack_past_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "host_memory", lambda: 5e6)
    x = np.ones((10**5, 3, 3), np.int8)
    np.savez_compressed(tmp_path / "a.npz", x)
    savemat(tmp_path / "a.mat", {"x": x}, do_compression=True)
    (tmp_path / "a.csv").write_text("a_x,a_y\n" + "1,2\n" * 10**5)
    for file in tmp_path.iterdir():
        with pytest.raises(ValueError, match=rf"{file.name}.* about [\d.]+ MB .* is 5\.0 MB"):
            read_sequences(file)


CAPPED = """
import resource, sys
import numpy as np
from tenskern.datasets import read_sequences
from tenskern.skeleton import resample, temporal_blocks

def refusal(function, *arguments):
    used = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_CPU, (used + 3, resource.RLIM_INFINITY))
    try:
        function(*arguments)
    except ValueError as error:
        print(error)

resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
for file in sys.argv[1:]:
    refusal(read_sequences, file)
for function in (resample, temporal_blocks):
    for frames in (10**7, 10**9):
        refusal(function, [np.ones((9, 20, 3))], frames)
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="needs limits on the address space")
def test_under_a_cap_on_memory_and_time(tmp_path):
    writers = {name: write for name, (write, _) in PAST_A_LIMIT.items()} | PAST_MEMORY
    for name, write in writers.items():
        write(tmp_path / name)
    command = [sys.executable, "-c", CAPPED, *(tmp_path / name for name in writers)]
    messages = subprocess.check_output(command, text=True).splitlines()
    for name in writers:
        (tmp_path / name).unlink()
    assert len(messages) == len(writers) + 4
    for name, message in zip(writers, messages, strict=False):
        assert name in message
        assert PAST_A_LIMIT.get(name, (None, "takes about"))[1] in message
    for message in messages[len(PAST_A_LIMIT) :]:
        assert len(sizes := re.findall(r"([\d,.]+) GB", message)) >= 2
        assert float(sizes[-1]) <= 2
