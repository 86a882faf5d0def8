"""Notes the fingerprints of some jobs: ``python -m tests.formats.write_jobs``.

A job resumes only if its fingerprint is what it was when the job began. An existing file is left
alone, since it stands for the drafts that users have on disk.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np

from tenskern import descriptors, epn, kernels, learn
from tenskern.distributed import lazy_descriptors, lazy_gram, lazy_nystroem_features
from tenskern.skeleton import Layout

FILE = Path(__file__).with_name("matrices") / "jobs.json"


def jobs():
    """Functions that plan each job. The inputs are exact, so that every machine has the same."""
    x = (np.arange(3 * 9 * 2 * 3) ** 2 % 17 / 16 - 0.5).reshape(3, 9, 2, 3)
    small, bases = {"n_pivots": 2, "n_time_pivots": 2}, np.eye(3)[:, :, None]
    layout, found = Layout(["neck", "head"], [(0, 1)], 0), {}
    for name in ("sck", "sck_plus", "dck", "dck_plus"):
        found[name] = partial(lazy_descriptors, x, partial(getattr(descriptors, name), **small))
    for name in ("SCK", "SCKPlus", "DCK", "DCKPlus"):
        found[name] = partial(lazy_descriptors, x, getattr(learn, name)(**small))
    for name in ("sum_kernel", "product_kernel", "sum_product_kernel", "dusk_kernel"):
        kernel = partial(getattr(kernels, name), rank=1, bandwidth="median")
        found[name] = partial(lazy_gram, x, kernel=kernel)
    return found | {
        "layout": partial(lazy_descriptors, list(x), learn.SCK(layout, **small)),
        "pool": partial(lazy_descriptors, x[:, 0], partial(epn.pool, gamma=0.5)),
        "sck_kernel": partial(lazy_gram, x, kernel=descriptors.sck_kernel),
        "grassmann_kernel": partial(lazy_gram, bases, bases[:2], kernel=kernels.grassmann_kernel),
        "nystroem": partial(lazy_nystroem_features, bases, 2, kernel=kernels.grassmann_kernel),
        "dot": partial(lazy_nystroem_features, x[0, :, 0], 2),
    }


if __name__ == "__main__" and not FILE.exists():
    found = {name: job()._fingerprint for name, job in jobs().items()}
    FILE.write_text(json.dumps(found, indent=1) + "\n")
