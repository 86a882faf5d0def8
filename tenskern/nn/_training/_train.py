"""Training `UKTL` on raw sequences."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tenskern._arrays import LabelsLike, Sequences
from tenskern._store import array_digest
from tenskern._utils import progress_bar
from tenskern.nn._inputs import checked_inputs, input_names
from tenskern.nn._processes import own_device, rank
from tenskern.nn._training import _checkpoint
from tenskern.nn._training._checkpoint import intact
from tenskern.nn._training._options import TrainingOptions
from tenskern.nn._training._resuming import check_same, planned
from tenskern.nn._training._run import VALIDATION, WEIGHTS, Run, generator, seed_torch
from tenskern.nn._training._samples import Preprocessor, held_out
from tenskern.nn._training._trained import TrainedModel, describe
from tenskern.nn._uktl import UKTL
from tenskern.skeleton import NTU_RGBD, Layout, estimate_bone_lengths
from tenskern.skeleton._internal import (
    bodies_of,
    check_layout,
    clean_sequences,
    validated,
    vertical_axis,
)


def train(
    sequences: Sequences,
    labels: LabelsLike,
    layout: Layout,
    *,
    groups: LabelsLike = None,
    validation_groups: Iterable[Any] | None = None,
    class_names: Mapping[Any, str] | None = None,
    preset: str = "cpu",
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = False,
    callback: Callable[[dict[str, float]], object] | None = None,
    _reading: Mapping[str, Any] | None = None,
    **options: Any,
) -> TrainedModel:
    """Train `UKTL` on raw skeleton sequences.

    The same call gives the same model, and leaves the global random generators alone. If
    ``torch.distributed`` has been started, call it in every process with the same arguments: they
    share each batch through `DistributedDataParallel`, and the first writes and reports. A loss or
    gradient that is not finite raises `FloatingPointError`, and the last checkpoint stays.

    Every sequence, in training and in prediction, has its empty frames dropped and its missing
    joints filled in, is centred, and is divided by its skeleton's size. Each body is treated by
    itself, and one that is seen for less than a quarter of the main actor's frames is left out.

    Parameters
    ----------
    sequences
        A list of (frames, joints, coordinates) or (bodies, frames, joints, coordinates) NumPy
        arrays, in 2-D or 3-D and in any unit, with NaN for gaps. Keep test data out of it.
    labels
        A whole number or a string for each.
    layout
        Their joints.
    groups
        Each one's subject, so that validation holds out whole subjects.
    validation_groups
        The subjects to hold out, in place of a random share.
    class_names
        The name of each label, to store with the model.
    preset
        The options' defaults: "cpu", a small UKTL; "accurate", a small model with the whitened
        head, which scores higher on small data sets; "paper", the paper's configuration for NTU
        RGB+D; or "paper-kinetics", its configuration for Kinetics-Skeleton.
    checkpoint
        A file to write after every epoch, for `load_model` and for resuming. While the run lasts,
        another on the same file raises `FileExistsError`.
    resume
        Carry on from that file. The run needs the same data and options, and ends as it would have
        without the break. Only `epochs` may change, even once the run has finished: the epochs to
        come then follow the new total's schedule, and the finished model goes on predicting until
        the longer run ends.
    overwrite
        Replace that file with a new run. Without this or `resume`, an existing file is an error.
    device
        Where to train; by default PyTorch's default device.
    progress
        Show a progress bar.
    callback
        Called with each epoch's entry of `TrainedModel.history`, once that epoch is saved.
    **options
        Any of the other parameters below, in place of the preset's values.

    Returns
    -------
    TrainedModel
        The model at the kept epoch, with its preprocessing and its history.

    Other Parameters
    ----------------
    model : dict
        Options of `UKTL`, added to the preset's.
    epochs : int
        Passes over the training sequences.
    batch_size : int
        An epoch is cut into equal batches of at most this size, over all processes together.
    seed : int
        It decides the weights, the order, the augmentation and the validation split.
    optimizer : {"sgd", "adamw"}
        Stochastic gradient descent with momentum, or AdamW.
    learning_rate : float
        The rate at its highest.
    momentum : float
        SGD's momentum, or AdamW's first beta.
    weight_decay : float
        The decay of all parameters.
    max_grad_norm : float or None
        Longer gradients are cut to this length.
    warmup_epochs : int
        The epochs in which the rate first rises linearly.
    schedule : {"cosine", "steps"}
        The rate then falls along a cosine to 0, or in steps of ten times.
    milestones : list of int
        The epochs after which it takes those steps.
    autocast : {None, "bfloat16", "float16"}
        Mixed precision in the training steps. Under "float16" a gradient that overflows first
        lowers the loss scale.
    refresh_every : int
        `UKTL.refresh` runs at the start, and after every so many epochs; 0 means never again.
    refresh_size : int
        The most training sequences that it is given.
    validation : float
        The share of the groups to hold out or, without groups, of each class.
    keep : {"best", "last"}
        Whether to keep the epoch that scores best on them, or the last.
    max_bodies : int
        The most bodies to use, the main actor first.
    bones : bool
        Give each bone its reference length. If the layout has none, the training sequences do.
    align : {None, "frame", "sequence"}
        Turn the hips to the front, in every frame or on average over the sequence.
    vertical : {0, 1, 2}, optional
        The axis that points up or down. By default the training bodies tell.
    coordinates : {2, 3}, optional
        2 if a third column holds confidences, and 3 if it is a depth. By default the values tell.
    mirror : float
        The chance that a training sequence has its sides swapped.
    rotation : float
        The most degrees that it is turned by.
    shear : float
        The most shear that it is given.
    crop : float
        The largest share of its frames to cut off.
    stretch : float
        The largest relative change of its duration.
    noise : float
        The standard deviation of its jitter, as a share of the skeleton's longest chain of bones.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> data = make_actions(n_subjects=2, n_repeats=1)
    >>> train(data.sequences, data.labels, data.layout, epochs=1, model={"n_pivots": 8})
    TrainedModel(8 classes, 20 joints, epoch 1)

    See Also
    --------
    load_model : Opens the checkpoint.
    tenskern.learn.ActionClassifier : Needs no gradients, and suits a few hundred sequences.
    """
    check_layout(layout)
    if not isinstance(class_names, Mapping | None):
        raise TypeError(
            f"class_names must be a dict from labels to names, got {type(class_names).__name__}"
        )
    path, place = None if checkpoint is None else Path(checkpoint), own_device(device)
    with ExitStack() as stack:
        if path is not None and rank() == 0:
            stack.enter_context(_checkpoint.reserved(path))
        recipe, earlier = planned(preset, options, layout, path, resume=resume, overwrite=overwrite)
        if resume and earlier is None:
            warnings.warn(f"there is no {path} to resume, so the run starts afresh", stacklevel=2)
        if earlier is not None and layout == NTU_RGBD:  # its thumbs once hung from the wrists
            began = Layout(**earlier["preprocessing"]["layout"])
            layout = replace(layout, bones=began.bones) if began.names == layout.names else layout

        raw = [x for _, x in validated(sequences, layout)]
        clean = clean_sequences(raw, layout, coordinates=recipe.coordinates)
        if odd := [i for i, x in enumerate(clean) if x.shape[-1] != clean[0].shape[-1]]:
            raise ValueError(
                f"sequences[{odd[0]}] is {clean[odd[0]].shape[-1]}-D, but sequences[0] is "
                f"{clean[0].shape[-1]}-D; train on one kind"
            )
        classes, targets = _classes(labels, len(raw))
        held = _validation(targets, groups, validation_groups, recipe)
        training = [clean[i] for i in np.flatnonzero(~held)]
        recipe = recipe.changed({"vertical": vertical_axis(training, layout, recipe.vertical)})
        preprocessor = _preprocessor(training, layout, recipe)
        inputs = {
            "sequences": _digest(raw),
            "labels": _digest([classes, targets]),
            "validation subjects": _digest([held]),
            "layout": _digest([np.array(repr(layout))]),
        }
        if earlier is not None:
            check_same(path, earlier, "inputs", inputs)
        names = [str((class_names or {}).get(label, label)) for label in classes.tolist()]

        stack.enter_context(_own_generators(place))
        stack.enter_context(torch.enable_grad())
        seed_torch(generator(recipe, WEIGHTS), place)
        model = _model(preprocessor, len(classes), recipe).to(place)
        fixed = describe(model, preprocessor, classes, names)
        fixed |= {"options": asdict(recipe), "inputs": inputs, "reading": dict(_reading or {})}
        fixed["held_out"] = np.flatnonzero(held).tolist()
        run = Run(model, recipe, preprocessor.layout, preprocessor(clean), targets, held)
        if earlier is not None:
            check_same(path, earlier, "config", model.config)
            with intact(path):
                run.restore(earlier)
        left, first = recipe.epochs - len(run.history), rank() == 0
        with progress_bar(progress and first and left > 0, left * run.steps, "batch") as advance:
            for _ in range(left):
                record = run.next_epoch(advance)
                if first and path is not None:
                    if record["epoch"] == 1:  # a file may have taken the name meanwhile
                        _checkpoint.check_destination(path, may_exist=overwrite)
                    _checkpoint.write(path, fixed | run.state())
                if first and callback is not None:
                    callback(dict(record))
    return TrainedModel(fixed | run.state(), place)


def _classes(labels: LabelsLike, count: int) -> tuple[Any, Any]:
    from tenskern.learn._internal import encoded_classes

    classes, targets = encoded_classes("labels", labels, count)
    if len(classes) < 2:
        raise ValueError(f"labels has the classes {classes.tolist()}; training needs two or more")
    if classes.dtype.kind not in "biufU":
        raise TypeError(f"labels must be all numbers or all strings, got {classes.tolist()[:5]}")
    return classes, targets


def _validation(
    targets: Any, groups: LabelsLike, chosen: Iterable[Any] | None, recipe: TrainingOptions
) -> Any:
    """Which sequences are held out."""
    from tenskern.learn._internal import encoded

    subjects, members = ([], None) if groups is None else encoded("groups", groups, len(targets))
    if chosen is None:
        members = members if len(subjects) > 1 else None
        return held_out(targets, members, recipe.validation, generator(recipe, VALIDATION))
    if isinstance(chosen, str) or not isinstance(chosen, Iterable):
        raise TypeError(f"validation_groups must be a list of subjects, such as [{chosen!r}]")
    if groups is None:
        raise ValueError("validation_groups needs groups=, the subject of each sequence")
    known, held = np.asarray(subjects).tolist(), np.zeros(len(targets), dtype=bool)
    for subject in chosen:
        if subject not in known:
            raise ValueError(
                f"cannot validate on the subject {subject!r}: the training groups are {known}"
            )
        held |= members == known.index(subject)
    if set(targets[~held]) != set(targets):
        raise ValueError("the validation subjects hold all sequences of a class; choose others")
    return held


def _preprocessor(training: list[Any], layout: Layout, recipe: TrainingOptions) -> Preprocessor:
    if recipe.bones and layout.bone_lengths is None:
        layout = estimate_bone_lengths(training, layout)
    steps = {name: getattr(recipe, name) for name in ("bones", "align", "vertical")}
    steps |= {"centre": "frame", "scale": "skeleton"}
    # A network that never saw a second body must not be shown a bystander.
    bodies = min(recipe.max_bodies, max(len(bodies_of(x)) for x in training))
    return Preprocessor(layout, training[0].shape[-1], bodies, steps)


def _model(preprocessor: Preprocessor, n_classes: int, recipe: TrainingOptions) -> UKTL:
    layout = preprocessor.layout
    options = {"n_coordinates": preprocessor.n_coordinates, "centre": layout.centre, **recipe.model}
    if "bones" in input_names(checked_inputs(options.get("inputs", "joints"))):
        parent = {child: joint for joint, child, _ in layout.walk()}
        options["parents"] = [parent.get(joint, joint) for joint in range(len(layout.names))]
    return UKTL(len(layout.names), n_classes, **options)


def _digest(arrays: Iterable[Any]) -> str:
    return array_digest(arrays, shape_first=True)


@contextmanager
def _own_generators(device: torch.device) -> Iterator[None]:
    """Make the device current, and put the generators back afterwards."""
    with ExitStack() as stack:
        if device.type == "cpu":
            stack.enter_context(torch.random.fork_rng(devices=[]))
        else:
            stack.enter_context(torch.accelerator.device_index(device.index))
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield
