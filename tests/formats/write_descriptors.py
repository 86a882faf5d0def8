"""Pins the descriptors' entries: ``python -m tests.formats.write_descriptors``.

Users store descriptors and train on them, so their order and values must outlive any faster
route. An existing file is left alone.
"""

from pathlib import Path

import numpy as np

from tenskern.algebra import pack, symmetrize
from tenskern.descriptors import dck, dck_plus, sck, sck_plus

FILE = Path(__file__).with_name("descriptor_entries.npz")
SMALL = {"n_pivots": 2, "n_time_pivots": 3}
CALLS = {
    "sck": lambda x: sck([x["long"], x["short"]]),
    "sck_order_2": lambda x: sck([x["long"][..., :2]], order=2, weighted=False),
    "sck_plus": lambda x: sck_plus([x["long"]]),
    "sck_plus_scores": lambda x: sck_plus([x["short"]], scores=[x["scores"]], **SMALL),
    "dck": lambda x: dck([x["long"], x["short"]]),
    "dck_plus": lambda x: dck_plus([x["long"]]),
    "pack": lambda x: pack(x["cube"]),
    "pack_unweighted": lambda x: pack(x["cube"], weighted=False),
    "pack_order_2": lambda x: pack(x["cube"][0], order=2),
    "pack_order_4": lambda x: pack(x["quartic"], order=4),
}
INPUTS = ("long", "short", "scores", "cube", "quartic")


def main():
    rng = np.random.default_rng(0)
    sequences = (0.7 * np.sin(0.4 * rng.normal(size=(n, 2, 3)).cumsum(axis=0)) for n in (40, 11))
    tensors = (symmetrize(rng.normal(size=(4,) * order), order=order) for order in (3, 4))
    inputs = dict(zip(INPUTS, [*sequences, rng.normal(size=(11, 2)), *tensors], strict=True))
    rows = {name: call(inputs).astype("float32") for name, call in CALLS.items()}
    if not FILE.exists():
        np.savez_compressed(FILE, **inputs, **rows)


if __name__ == "__main__":
    main()
