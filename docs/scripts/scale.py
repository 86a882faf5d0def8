"""Describe generated sequences of NTU RGB+D's size under a memory cap, then train on some.

    python docs/scripts/scale.py FOLDER [--counts 1250 5000 20000] [--train 5000] [--cap 2]

The sequences have 25 joints and 40 to 130 frames, in float32, and a file each.
Each step runs in a process of its own, whose address space the kernel limits (Linux). The
defaults need 12 GB of disk in FOLDER, which is left as it was. It prints a Markdown table.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from tenskern.datasets import make_actions, open_sequences
from tenskern.descriptors import sck_plus
from tenskern.distributed import StoredMatrix, lazy_descriptors, lazy_gram
from tenskern.learn import OutOfCoreRidgeClassifier
from tenskern.skeleton import preprocess

JOINTS = [*range(20), 9, 10, 11, 12, 19]  # 25, of the generator's 20


def generate(folder, count):
    """A file for each sequence, of 40 to 130 frames. No two are equal. Returns their labels."""
    data, rng = make_actions(n_repeats=4, frames=(40, 130), noise=0), np.random.default_rng(0)
    takes = preprocess(data.sequences, data.layout)
    drawn = rng.integers(len(takes), size=count)
    for i, take in enumerate(drawn):
        x = takes[take][:, JOINTS]
        np.save(folder / f"{i:06}.npy", rng.normal(x, 0.02).astype("float32"))
    return data.labels[drawn]


def describe(folder, count):
    found = open_sequences([folder / f"{i:06}.npy" for i in range(count)])
    rows = lazy_descriptors(found.sequences, sck_plus).store(folder / f"{count}.zarr")
    np.testing.assert_allclose(rows[-1], sck_plus([found.sequences[-1]])[0], atol=1e-3)
    return rows


def gram(folder, count):
    return lazy_gram(StoredMatrix(folder / f"{count}.zarr")).store(folder / "gram.zarr")


def train(path, kernel, labels):
    X = StoredMatrix(path)
    OutOfCoreRidgeClassifier(kernel=kernel, scratch=path.parent).fit(X, labels)
    return X


def capped(cap, step, *arguments):
    """The size of the step's matrix, its seconds, and the process's peak in memory."""
    sck_plus(np.zeros((64, 85, 25, 3), "float32"))  # compiles, if Numba is installed
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        np.empty(cap, "uint8")
    except MemoryError:
        pass
    else:
        raise SystemExit("this system does not enforce the cap")
    start = time.perf_counter()
    matrix = step(*arguments)
    seconds = time.perf_counter() - start
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = 1024 * int(status["VmHWM"].split()[0])
    return np.prod(matrix.shape) * matrix.dtype.itemsize, seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[1250, 5000, 20000])
    parser.add_argument("--train", type=int, default=5000, help="one of the counts, or 0")
    parser.add_argument("--cap", type=float, default=2.0, help="in GB")
    options = parser.parse_args()
    if options.train not in (0, *options.counts):
        parser.error("--train must be one of --counts, or 0")

    def report(title, count, *task):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            size, seconds, peak = pool.submit(capped, int(1e9 * options.cap), *task).result()
        cells = f"{size / 1e9:.2f} | {seconds:.1f} | {1e3 * seconds / count:.2f} | {peak / 1e6:.0f}"
        print(f"| {title} | {count:,} | {cells} |", flush=True)

    print("| step | sequences | matrix, GB | seconds | ms each | peak resident, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        labels = generate(folder, max(options.counts))
        for count in options.counts:
            report("SCK+ from files", count, describe, folder, count)
        if count := options.train:
            report("Gram matrix", count, gram, folder, count)
            for title, path, kernel in (
                ("fit, Gram matrix", folder / "gram.zarr", "precomputed"),
                ("fit, descriptors", folder / f"{count}.zarr", "linear"),
            ):
                report(title, count, train, path, kernel, labels[:count])


if __name__ == "__main__":
    main()
