"""The benchmark data sets that the commands know by name."""

import fnmatch
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenskern.datasets import (
    ActionDataset,
    load_florence3d,
    load_msr_action3d,
    load_ntu,
    load_ui_prmd,
    load_utkinect,
    protocol_names,
)
from tenskern.datasets._internal import SEQUENCES
from tenskern.skeleton import FLORENCE3D, KINECT_V1, MSR_ACTION3D, NTU_RGBD, UI_PRMD, Layout


@dataclass(frozen=True)
class Benchmark:
    """A data set, how published work turns its skeletons for SCK, and how many it holds."""

    title: str
    load: Callable[..., ActionDataset]
    align: str | None
    sequences: int | None
    layout: Layout
    sign: str  # a pattern of the names of files that only this data set has, in lower case


BENCHMARKS = {
    "florence3d": Benchmark(
        "Florence3D",
        lambda path, progress: load_florence3d(path),
        "frame",
        215,
        FLORENCE3D,
        "florence_dataset_worldcoordinates.txt",
    ),
    "utkinect": Benchmark("UTKinect", load_utkinect, "frame", 199, KINECT_V1, "actionlabel.txt"),
    "msr-action3d": Benchmark(
        "MSR-Action3D",
        load_msr_action3d,
        None,
        SEQUENCES,
        MSR_ACTION3D,
        "a??_s??_e??_skeleton*.txt",
    ),
    "ui-prmd": Benchmark(
        "UI-PRMD", lambda path, progress: load_ui_prmd(path), None, 1000, UI_PRMD, "xyz.npz"
    ),
    "ntu": Benchmark(
        "NTU RGB+D", load_ntu, "sequence", None, NTU_RGBD, "s???c???p???r???a???.skeleton"
    ),
}
# Each release's sequences, less a margin for the few hundred that show nobody.
_LEAST_NTU = {"ntu60": 56_000, "ntu120": 113_000}


def recognised_benchmark(path: Path) -> str | None:
    """The data set whose files lie in the folder, or in its only subfolder.

    Files that were sorted into several folders are taken for a user's own classes.
    """
    entries = [x for x in path.iterdir() if x.name[0] != "."] if path.is_dir() else [path]
    names = [x.name.lower() for x in entries if x.is_file()]
    for dataset, benchmark in BENCHMARKS.items():
        if fnmatch.filter(names, benchmark.sign):
            return dataset
    folders = [x for x in entries if x.is_dir() and not x.is_symlink()]
    return recognised_benchmark(folders[0]) if len(folders) == 1 else None


def protocols_of(dataset: str) -> tuple[str, ...]:
    """The names of a data set's protocols, its usual one first."""
    nothing: Any = None
    return protocol_names(ActionDataset([], nothing, nothing, nothing, [], {}, dataset))


def check_protocol(dataset: str, protocol: str, known: tuple[str, ...]) -> None:
    """Refuse a --protocol that is not among the `known`."""
    if protocol not in known:
        raise ValueError(f"--protocol for {dataset} is {', '.join(known)}; got {protocol!r}")


def load_benchmark(
    dataset: str, path: str | os.PathLike[str], protocol: str, progress: bool
) -> ActionDataset:
    """The sequences that the protocol covers."""
    subset = {"actions": range(1, 61)} if protocol.startswith("ntu60") else {}
    return BENCHMARKS[dataset].load(path, progress=progress, **subset)


def warn_if_partial(dataset: str, data: ActionDataset, protocol: str) -> None:
    """Say so if the data are not all that the protocol covers."""
    whole, least = BENCHMARKS[dataset].sequences, _LEAST_NTU.get(protocol.partition("-")[0], 0)
    if len(data) < least or whole not in (None, len(data)):
        warnings.warn(
            f"found {len(data)} of the protocol's {whole or f'over {least}'} sequences, so the "
            "accuracy is not comparable with published ones",
            stacklevel=1,
        )
