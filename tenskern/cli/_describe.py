"""``tenskern describe``: the descriptors of skeleton files, streamed to a stored matrix."""

import argparse
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._store import as_json
from tenskern._utils import printable
from tenskern.backend import to_numpy
from tenskern.cli._output import add_overwrite
from tenskern.cli._reading import (
    add_reading,
    chosen_layout,
    input_files,
    parsed,
    reading_options,
    star_layout,
    stated_coordinates,
)
from tenskern.cli._svm import DESCRIPTORS, descriptor_name
from tenskern.datasets import open_sequences
from tenskern.datasets._internal import FORMATS
from tenskern.skeleton import Layout, preprocess, split_bodies
from tenskern.skeleton._internal import (
    clean_sequences,
    count_coordinates,
    limb_joints,
    vertical_axis,
    voters,
)

_NOT_SETTABLE = ("sequences", "scores", "modality_weights", "rectify", "joints", "progress")


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser."""
    summary = "write the descriptors of skeleton files, with their names and the settings used"
    parser = commands.add_parser("describe", parents=[common], help=summary, description=summary)
    parser.set_defaults(run=_run, writes_matrix=True)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILES", help=f"files or folders: {FORMATS}")
    add(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="OUT",
        help="the Zarr folder to write, such as sck.zarr; the same command resumes it",
    )
    add_overwrite(parser, "an OUT of other files or options")
    add(
        "--descriptor",
        choices=DESCRIPTORS,
        type=descriptor_name,
        default="sck",
        help="default: sck",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option of the descriptor, such as gamma=0.5 or pivot_range=-2,2; may be repeated",
    )
    add("--method", help="SCK's normalisation, such as whiten; short for --set method=METHOD")
    add("--ridge", type=float, help="of --method whiten, which also takes --set centre=true")
    add(
        "--joints",
        help="DCK's joints: names or indices with commas, or all (default: elbows, hands, knees "
        "and feet, where the layout names them)",
    )
    add("--dtype", choices=["float32", "float64"], default="float64", help="default: float64")
    add("--no-progress", action="store_true", help="hide the progress bars")

    add_reading(parser, "the format's own; without one, coordinates are described as they are")

    add = parser.add_argument_group("preprocessing").add_argument
    add("--centre", choices=["frame", "sequence", "none"], help="default: frame; none for DCK")
    add(
        "--bones",
        action=argparse.BooleanOptionalAction,
        help="use the layout's reference bone lengths (default: yes, but not for DCK)",
    )
    add("--align", choices=["frame", "sequence", "none"], help="turn the hips (default: none)")
    add(
        "--scale",
        choices=["body", "skeleton", "extent", "none"],
        help="default: body, which frees the sequences of their unit",
    )
    add(
        "--vertical",
        choices=["x", "y", "z"],
        help="the axis to turn about (default: the bodies tell)",
    )
    add(
        "--bodies",
        choices=["main", "mean"],
        default="main",
        help="describe the main actor (default), or average the descriptors of all bodies",
    )


def _run(options: argparse.Namespace) -> None:
    from tenskern.distributed._internal import (
        Items,
        Placement,
        check_target,
        lazy_rows,
        located,
        settings_of,
    )

    function, progress = DESCRIPTORS[options.descriptor], not options.no_progress
    short = {"method": options.method, "ridge": options.ridge}
    given = [f"{name}={x}" for name, x in short.items() if x is not None]
    parameters = _parameters(function, [*given, *options.set])
    dynamic = options.descriptor.startswith("dck")
    if options.joints is not None and not dynamic:
        raise ValueError(f"--joints is for dck and dck+; {options.descriptor} takes every joint")
    if options.output.suffix.lower() in (".npz", ".npy", ".csv"):
        raise ValueError(
            f"the output is a Zarr folder; name it {options.output.with_suffix('.zarr')}, and "
            "read it with tenskern.distributed.StoredMatrix"
        )
    check_target(located(options.output))
    reading = reading_options(options)
    files = input_files(options.files, options.layout)
    layout = chosen_layout(options.layout)
    found = open_sequences(files, layout=layout, progress=progress, **reading)
    steps = _steps(options, found.layout, dynamic=dynamic)
    sample = voters(found.sequences)
    layout = found.layout or star_layout(sample[0].shape[-2])
    coordinates = stated_coordinates(options) or count_coordinates(sample)
    if coordinates == 2:
        steps["coordinates"] = coordinates
    turning = clean_sequences(sample, layout, coordinates=coordinates) if steps["align"] else []
    stated = options.vertical and "xyz".index(options.vertical)
    steps["vertical"] = vertical_axis(turning, layout, stated)
    if dynamic:
        parameters["joints"] = _joints(options.joints, layout)
    descriptor = partial(function, **parameters)
    settings = settings_of("descriptor", descriptor) | as_json(
        {"layout": layout, "preprocess": steps, "bodies": options.bodies, "reading": reading}
    )
    if parameters.get("method") != "whiten":  # they do nothing, and stored jobs may lack them
        for name in ("ridge", "centre"):
            settings["parameters"].pop(name, None)
    prepare = partial(partial(preprocess, layout=layout, **steps), coordinates=coordinates)
    block = partial(_rows, descriptor, prepare, options)
    placement = Placement.of(None, None, options.device)
    try:
        matrix = lazy_rows(Items("FILES", found.sequences), block, placement, settings, settings)
    except TypeError as error:  # a value of --set
        raise ValueError(error) from None
    with _warning_once():
        matrix.store(options.output, overwrite=options.overwrite, progress=progress)
    count, size = matrix.shape
    print(f"{printable(options.output)} holds {count} x {size} {options.descriptor} values")


def _rows(descriptor: Any, prepare: Any, options: argparse.Namespace, raw: Any, place: Any) -> Any:
    """The descriptors of some raw sequences."""
    tracks, owners = split_bodies(raw) if options.bodies == "mean" else (raw, np.arange(len(raw)))
    sequences = [x.astype(options.dtype) for x in prepare([x.astype(np.float64) for x in tracks])]
    rows = to_numpy(descriptor(place(sequences)))
    if len(rows) == len(raw):
        return rows
    _, starts, counts = np.unique(owners, return_index=True, return_counts=True)
    return np.add.reduceat(rows, starts) / counts[:, None].astype(rows.dtype)


@contextmanager
def _warning_once() -> Iterator[None]:
    """Every chunk repeats a warning, with other figures in it."""
    show, seen = warnings.showwarning, set()

    def show_first(message: Any, *details: Any) -> None:
        if (kind := re.sub(r"[-+.\de]", "", str(message))) not in seen:
            seen.add(kind)
            show(message, *details)

    with warnings.catch_warnings():
        warnings.showwarning = show_first  # type: ignore[assignment]
        yield


def _parameters(function: Callable[..., Any], assignments: list[str]) -> dict[str, Any]:
    """Every option of the descriptor, so that the file outlives a change of defaults."""
    declared = inspect.signature(function).parameters.values()
    parameters = {p.name: p.default for p in declared if p.name not in _NOT_SETTABLE}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or (name := name.replace("-", "_")) not in parameters:
            raise ValueError(
                f"--set takes NAME=VALUE with one of {', '.join(parameters)}; got {assignment!r}"
            )
        values = [parsed(part.strip()) for part in text.strip("[]() ").split(",")]
        if isinstance(parameters[name], bool) and values not in ([True], [False]):
            raise ValueError(f"--set {name} takes true or false, got {text!r}")
        parameters[name] = values if len(values) > 1 else values[0]
    return {name: list(x) if isinstance(x, range) else x for name, x in parameters.items()}


def _steps(options: argparse.Namespace, layout: Layout | None, *, dynamic: bool) -> dict[str, Any]:
    """The options of `preprocess`. DCK keeps the bodies' places and their own bones."""
    posed = layout is not None and not dynamic
    bones = posed if options.bones is None else options.bones
    scale = "none" if layout is None else "skeleton"
    if layout is not None and layout.bone_lengths:
        scale = "none" if bones else "body"  # reference bones have the body's size already
    usual = {
        "centre": "frame" if posed else "none",
        "align": "none",
        "scale": scale,
    }
    steps: dict[str, Any] = {}
    for name, default in usual.items():
        word = getattr(options, name) or default
        if layout is None and word not in ("none", "extent"):
            raise ValueError(f"--{name} {word} needs --layout: these files do not name their own")
        steps[name] = None if word == "none" else word
    return steps | {"bones": bones}


def _joints(choice: str | None, layout: Layout) -> list[int]:
    everyone = list(range(len(layout.names)))
    if choice is None:
        return limb_joints(layout)
    if choice == "all":
        return everyone
    index = {str(i): i for i in everyone} | {name: i for i, name in enumerate(layout.names)}
    wanted = [word.strip() for word in choice.split(",")]
    if unknown := [word for word in wanted if word not in index]:
        raise ValueError(
            f"--joints has no {unknown[0]!r}; the joints are {', '.join(layout.names)}"
        )
    return [index[word] for word in wanted]
