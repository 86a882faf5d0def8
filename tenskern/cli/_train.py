"""``tenskern train``: UKTL on a benchmark data set or on one's own files."""

import argparse
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import printable
from tenskern.cli._output import add_overwrite
from tenskern.cli._reading import add_reading, parsed, reading_options, stated_coordinates
from tenskern.cli._train_data import DATASETS, load
from tenskern.datasets import ActionDataset


def _numbers(text: str) -> list[int]:
    return [] if text.lower() == "none" else [int(part) for part in text.split(",")]


def _number_or_none(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def _setting(text: str) -> Any:
    values = [None if x.lower() == "none" else parsed(x) for x in map(str.strip, text.split(","))]
    return values if len(values) > 1 else values[0]


# Each flag's type or words, and its help. They are listed here so that --help needs no PyTorch.
MODEL_FLAGS: dict[str, tuple[Any, str]] = {
    "variant": (["backbone", "kernel-pca", "tensor-pca", "ktl", "uktl", "whitened"], "the head"),
    "combine": (["sum", "product", "both"], "how the modes' kernels are joined"),
    "rank": (_setting, "of the subspaces: one, or three with commas"),
    "n_pivots": (int, "the Nystroem pivots"),
    "n_frames": (int, "the length that sequences are brought to"),
    "block_length": (int, "the frames in a temporal block"),
    "stride": (int, "the frames from one block to the next"),
    "penalty_weight": (float, "the weight of the uncertainty term in the loss"),
}
FLAGS: dict[str, dict[str, tuple[Any, str]]] = {
    "schedule": {
        "epochs": (int, "passes over the training data"),
        "batch_size": (int, "the most sequences in a step, over all processes"),
        "optimizer": (["sgd", "adamw"], "the optimiser"),
        "learning_rate": (float, "at its highest"),
        "momentum": (float, "SGD's momentum, or AdamW's first beta"),
        "weight_decay": (float, "on all parameters"),
        "schedule": (["steps", "cosine"], "how the learning rate falls"),
        "milestones": (_numbers, "the epochs, with commas, after which steps divide it by ten"),
        "warmup_epochs": (int, "epochs in which it first rises"),
        "max_grad_norm": (_number_or_none, "longer gradients are cut to this; or none"),
        "refresh_every": (int, "epochs between clusterings of the pivots; 0 for only the first"),
        "refresh_size": (int, "the most sequences to cluster"),
        "autocast": (["bfloat16", "float16", "none"], "mixed precision"),
        "seed": (int, "of the weights, the order, the augmentation and the validation split"),
        "validation": (float, "the share of the training subjects to hold out; 0 for none"),
        "keep": (
            ["best", "last"],
            "the epoch to predict with: the best in validation, or the last",
        ),
    },
    "preprocessing": {
        "max_bodies": (int, "the most bodies to use, main actor first"),
        "bones": (bool, "give the bones their reference lengths"),
        "align": (["frame", "sequence", "none"], "turn the hips to the front"),
        "vertical": (["x", "y", "z"], "the axis that points up (default: the bodies tell)"),
    },
    "augmentation": {
        "mirror": (float, "the chance of swapping left and right"),
        "rotation": (float, "the most degrees to turn"),
        "shear": (float, "the most shear"),
        "crop": (float, "the largest share of the frames to cut off"),
        "stretch": (float, "the largest relative change of duration"),
        "noise": (float, "the jitter, as a share of the skeleton's size"),
    },
}
_WORDS = {"none": None, "x": 0, "y": 1, "z": 2}


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    """Add the command to the parser. It always runs on PyTorch, so takes no --backend."""
    summary = "train UKTL on a benchmark data set or on your own files"
    more = ". Options without a stated default take the preset's. It also runs under torchrun."
    parser = commands.add_parser("train", help=summary, description=summary + more)
    parser.set_defaults(run=_run, backend="pytorch", device=None, resumable=True)
    add = parser.add_argument
    add("dataset", choices=DATASETS, help="files: a folder for each class, or see --labels")
    add("path", type=Path, help="the folder of the data")
    add("-o", "--output", required=True, type=Path, metavar="OUT", help="the checkpoint to write")
    add(
        "--resume",
        action="store_true",
        help="carry on from OUT, with the same data and options; --epochs may change",
    )
    add_overwrite(parser, "OUT with a new run")
    add(
        "--preset",
        choices=["cpu", "paper", "paper-kinetics", "accurate"],
        default="cpu",
        help="default: cpu",
    )
    add("--device", dest="place", metavar="DEVICE", help="cpu, cuda or cuda:N (default: cpu)")
    add("--no-progress", action="store_true", help="hide the progress bars")

    add = parser.add_argument_group("data").add_argument
    add(
        "--protocol", help="as for evaluate, or none to train on all (default: a benchmark's first)"
    )
    add("--split", type=int, default=1, metavar="N", help="the protocol's split (default: 1)")
    add("--test", type=Path, metavar="PATH", help="a folder to test on, in place of a protocol")
    add("--labels", type=Path, metavar="CSV", help="a table of name, label and optionally subject")
    add("--validation-subjects", metavar="A,B", help="hold out these, not a random share")
    add_reading(parser, "the format's own")

    groups = {}
    for title, flags in {"model": MODEL_FLAGS, **FLAGS}.items():
        groups[title] = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
        for name, (kind, text) in flags.items():
            how: dict[str, Any] = {"type": kind, "metavar": "N"}
            if kind is bool:
                how = {"action": argparse.BooleanOptionalAction}
            elif isinstance(kind, list):
                how = {"choices": kind}
            groups[title].add_argument("--" + name.replace("_", "-"), help=text, **how)
    groups["model"].add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any option of UKTL, such as n_layers=3; may be repeated",
    )


def _run(options: argparse.Namespace) -> None:
    from tenskern.nn._internal import _processes

    device = _processes.own_device(options.place)
    with _processes.process_group(device):
        first = _processes.rank() == 0
        if not first:
            warnings.simplefilter("ignore", UserWarning)
        try:
            _train(options, device, first)
        except (FloatingPointError, TypeError) as error:  # the latter for a value of --set
            raise ValueError(error) from None
        except KeyboardInterrupt:
            if first and options.output.exists():
                print(
                    f"tenskern: stopped; --resume continues {printable(options.output)}",
                    file=sys.stderr,
                )
            raise


def _train(options: argparse.Namespace, device: Any, first: bool) -> None:
    from tqdm.auto import tqdm

    from tenskern.nn import train
    from tenskern.nn._internal import planned

    def say(text: str) -> None:
        if first:
            tqdm.write(printable(text))
            sys.stdout.flush()

    settings, start = _settings(options), time.perf_counter()
    if (coordinates := stated_coordinates(options)) is not None:
        settings["coordinates"] = coordinates
    existing = {"resume": options.resume, "overwrite": options.overwrite}
    recipe, earlier = planned(options.preset, settings, None, options.output, **existing)
    progress = first and not options.no_progress
    data, test, protocol = load(options, progress)
    say(
        f"{recipe.model.get('variant', 'uktl')}, preset {options.preset}, on {device}: "
        f"{len(data)} training sequences of {len(set(data.labels))} classes, protocol {protocol}"
    )
    if earlier is not None:
        done = len(earlier["history"])
        hint = "; a larger --epochs trains on" if done == recipe.epochs else ""
        say(f"resuming after epoch {done} of {recipe.epochs}{hint}")
    trained = train(
        data.sequences,
        data.labels,
        data.layout,
        groups=data.subjects,
        validation_groups=_subjects(options.validation_subjects, data),
        class_names=data.class_names,
        preset=options.preset,
        checkpoint=options.output,
        device=device,
        progress=progress,
        callback=lambda record: say(_epoch_line(record, recipe.epochs)),
        _reading=reading_options(options),
        **existing,
        **settings,
    )
    if held := trained.held_out:
        who = [] if data.subjects is None else np.unique(data.subjects[held]).tolist()
        named = f", by subjects {', '.join(map(str, who))}" if 0 < len(who) <= 12 else ""
        say(f"held out for validation: {len(held)} sequences{named}")
    count = sum(x.numel() for x in trained.model.parameters())
    say(f"{options.output} holds epoch {trained.epoch}, {count:,} parameters")
    if first and test is not None:
        chances = trained.predict_proba(test.sequences, progress=progress)
        hits = trained.classes[np.argsort(-chances, axis=1)[:, :5]] == test.labels[:, None]
        five = f", top 5 {hits.any(axis=1).mean():.2%}" if len(trained.classes) > 5 else ""
        say(f"test accuracy: {hits[:, 0].mean():.2%} ({hits[:, 0].sum()} of {len(test)}){five}")
    say(f"time: {time.perf_counter() - start:.1f} s")


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    """The options of `train` that the flags change."""
    given = vars(options)
    model = {name: given[name] for name in MODEL_FLAGS if name in given}
    for assignment in options.set:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, got {assignment!r}")
        model[name.strip().replace("-", "_")] = _setting(text)
    chosen = {name: given[name] for flags in FLAGS.values() for name in flags if name in given}
    words = {name: _WORDS.get(x, x) for name, x in chosen.items() if isinstance(x, str)}
    return chosen | words | {"model": model}


def _subjects(text: str | None, data: ActionDataset) -> list[Any] | None:
    if text is None:
        return None
    if data.subjects is None:
        raise ValueError("--validation-subjects needs subjects; give --labels a column of them")
    words = [word.strip() for word in text.split(",")]
    return words if data.subjects.dtype.kind == "U" else [parsed(word) for word in words]


def _epoch_line(record: dict[str, float], epochs: int) -> str:
    line = f"epoch {record['epoch']}/{epochs}: loss {record['loss']:.4f}, {record['accuracy']:.1%}"
    if "validation_loss" in record:
        line += "; validation loss {validation_loss:.4f}, {validation_accuracy:.1%}".format(
            **record
        )
    return f"{line} ({record['seconds']:.1f} s)"
