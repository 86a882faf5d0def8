"""What each of two training processes does. Run as a module, it is the second."""

import shutil
import sys
from datetime import timedelta
from pathlib import Path

import torch

from tenskern.nn import train
from tests.support.training import MODEL, OPTIONS, actions

# Nothing here depends on how a batch is shared out; batches of 3 are shared unevenly.
PLAIN = {
    "model": {"variant": "backbone", "dropout": 0.0}, "optimizer": "sgd", "validation": 0.2,
    "rotation": 20, "batch_size": 3,
}  # fmt: skip


def work(folder, rank):
    """Write plain.pt, and RANK.states: the weights of an unbroken run and of a resumed one."""
    sequences, labels, groups, layout = actions()

    def fit(name, model=(), **more):
        options = OPTIONS | {"groups": groups, "checkpoint": folder / name} | more
        return train(sequences, labels, layout, model=MODEL | dict(model), **options)

    def copy_the_first_epoch(record):
        if record["epoch"] == 1:
            shutil.copy(folder / "whole.pt", folder / "broken.pt")

    torch.distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), timedelta(minutes=5), world_size=2, rank=rank
    )
    try:
        fit("plain.pt", **PLAIN)
        whole = fit("whole.pt", refresh_every=1, callback=copy_the_first_epoch)
        resumed = fit("broken.pt", refresh_every=1, resume=True)
    finally:
        torch.distributed.destroy_process_group()
    torch.save([x.model.state_dict() for x in (whole, resumed)], folder / f"{rank}.states")


if __name__ == "__main__":
    work(Path(sys.argv[1]), rank=1)
