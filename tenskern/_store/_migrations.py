"""Everything that lets this release open what earlier ones stored.

Nothing here may read a present default or constant, since those change: write literals. To change
what a format holds, raise its number in `VERSIONS` (once between releases), add a `step` to that
version, and write its files with ``python -m tests.formats``.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import is_dataclass
from numbers import Integral, Real
from types import UnionType
from typing import Any, TypeAlias

import numpy as np

State: TypeAlias = dict[str, Any]
Step: TypeAlias = Callable[[State], None]

# The version of each format that this release writes, which is the newest that it reads.
VERSIONS = {
    "estimator": 3,  # its state as plain data, in a pickle or in a model file
    "model file": 2,  # the archive around that state
    "checkpoint": 3,
    "object": 2,  # the attributes of a pickled layer, TrainedModel or Preprocessor
    "matrix": 1,
}

# Where pickles look for a class or function that has moved, and where it is now.
MOVED = {
    "tenskern.nn._samples:Preparation": "tenskern.nn._training._samples:Preprocessor",
    "tenskern.nn._trained:TrainedModel": "tenskern.nn:TrainedModel",
    "tenskern.nn._trained:load_model": "tenskern.nn:load_model",
    "tenskern.skeleton._raw:split_bodies": "tenskern.skeleton:split_bodies",
}

# Options that are newer than stored matrices, with the values that earlier jobs had in effect. At
# those values they do not count in a job's digest, so that such a job is still the same job.
_WHITENING = {"ridge": 1e-4, "centre": False}
_MODES = {"modes": None, "mode_weights": None, "order": None}
_DIAGONAL = {"diag": False, "normalize": False}
NEWER_JOB_OPTIONS: dict[str, Mapping[str, object]] = {
    **{f"{x}_kernel": _DIAGONAL for x in ("grassmann", "dusk", "pooling", "sck", "dck")},
    **{
        f"{x}_kernel": _MODES | _DIAGONAL | {"gamma": None}
        for x in ("sum", "product", "sum_product")
    },
    **dict.fromkeys(["pool", "sck", "sck_plus"], _WHITENING),
    **{name: {"coordinates": None, **_WHITENING} for name in ("SCK", "SCKPlus")},
    **{name: {"coordinates": None, "scale": "body"} for name in ("DCK", "DCKPlus")},
    **{name: {"centre": False} for name in ("moment", "packed_moment")},
    "KernelSparseCoder": {"scale": False, "_unit": 1.0},
}

# Options whose default is now None, with the default that stands for it in a job's digest.
EARLIER_JOB_DEFAULTS: dict[str, Mapping[str, object]] = {
    name: {"vertical": 1} for name in ("SCK", "SCKPlus", "DCK", "DCKPlus")
}

# The defaults of the kernels when they were stored by name alone.
_KIND_OPTIONS = {"bandwidth": 1.0, "embedding": "projection", "degree": None, "offset": 1.0}
_TENSOR_KERNEL = {"rank": None, "kind": "rbf", "deficient": "raise", **_KIND_OPTIONS, **_MODES}
FIRST_KERNEL_DEFAULTS: dict[str, Mapping[str, object]] = {
    "grassmann_kernel": {"kind": "linear", **_KIND_OPTIONS},
    "sum_kernel": _TENSOR_KERNEL,
    "product_kernel": _TENSOR_KERNEL,
    "sum_product_kernel": {"mu": 0.5, **_TENSOR_KERNEL},
    "dusk_kernel": {"rank": None, "kind": "rbf", "bandwidth": 1.0, "max_iter": 100, "tol": 1e-8},
    "pooling_kernel": {"gamma": 0.5, "order": 3, **_WHITENING},
    "sck_kernel": {"bandwidth": 0.6, "time_bandwidth": 0.5, "time_weight": 0.5, "order": 3},
    "dck_kernel": {
        "joints": None, "bandwidth": 0.3, "time_bandwidth": 0.3, "lag_bandwidth": 0.25,
        "past_only": False, "same_joint": True,
    },
}  # fmt: skip

KIND = "__tenskern__"  # the key that says what a dict of plain data stands for
_STEPS: list[tuple[str, int, frozenset[str], Step]] = []


def step(form: str, version: int, *classes: str) -> Callable[[Step], Step]:
    """Mark a function that edits a state of the version before into one of `version`.

    It applies to the named `classes` and their subclasses, or to all if none is named. Steps to
    one version run in the order in which they stand.
    """

    def add(function: Step) -> Step:
        _STEPS.append((form, version, frozenset(classes), function))
        return function

    return add


def check_version(form: str, version: object, what: str) -> int:
    """`version`, if this release reads it. An error calls the stored thing `what`."""
    if type(version) is not int or version < 1:
        raise ValueError(f"{what} was not saved by a release of tenskern: it has no format version")
    if version > VERSIONS[form]:
        raise ValueError(
            f"{what} was saved in format version {version}, but this tenskern reads up to version "
            f"{VERSIONS[form]}; upgrade tenskern"
        )
    return version


def migrate(form: str, version: int, state: State, classes: Collection[str] = ()) -> None:
    """Edit the `state` of an instance of `classes` from `version` into the present version."""
    for later in range(version + 1, VERSIONS[form] + 1):
        for its_form, its_version, names, function in _STEPS:
            if (its_form, its_version) == (form, later) and (not names or names & set(classes)):
                function(state)


def records(x: object, kind: str | None = None) -> Iterator[State]:
    """The dicts within plain data that stand for an object, or for one of that `kind`."""
    if isinstance(x, dict | list | tuple):
        for item in x.values() if isinstance(x, dict) else x:
            yield from records(item, kind)
    if isinstance(x, dict) and KIND in x and kind in (None, x[KIND]):
        yield x


# Estimators. A state lacks the fitted attributes if the estimator was pickled before its fit.


@step("estimator", 2)
def _factor_the_correction(state: State) -> None:
    """Version 1 kept a repair's I - F F' in place of F."""
    if (dense := state.get("_correction")) is not None:
        values, vectors = np.linalg.eigh(np.eye(len(dense)) - dense)
        state["_correction"] = vectors[:, values > 0.5] * values[values > 0.5] ** 0.5


@step("estimator", 2, "KernelSparseCoder", "SparseCodingClassifier")
def _keep_the_spectrum(state: State) -> None:
    """Version 1 kept K^(1/2) and K^(-1/2). The trace of their product is the rank."""
    if "_design" in state:
        rank = round(float(np.vdot(state.pop("_whitener").T, design := state.pop("_design"))))
        vectors, roots, _ = np.linalg.svd(design)
        state["_values"], state["_vectors"] = roots[:rank] ** 2, vectors[:, :rank]


@step("estimator", 2, "SCK", "SCKPlus")
def _add_whitening_options(state: State) -> None:
    state.update(_WHITENING)


@step("estimator", 2, "ActionClassifier")
def _add_boosting(state: State) -> None:
    state["boost_rare"] = True
    if "_pivots" in state:
        state["_notes"] = {}


@step("estimator", 3)
def _record_the_kernels_defaults(state: State) -> None:
    for function in records(state, "function"):
        function["defaults"] = dict(FIRST_KERNEL_DEFAULTS.get(function["path"].split(":")[1], {}))


@step("estimator", 3, "ActionClassifier")
def _add_the_classifiers_conventions(state: State) -> None:
    """The classes' sides are worked out on first use. The bodies' proportions are not known."""
    state["coordinates"] = None
    if "_pivots" in state:  # it was fitted to clips, and did not keep their poses
        state.update(_frame_scorer=None, _poses=None)
    for camera in list(records(state, "action-camera")):
        camera.pop("sideways", None)
        camera["x_up"], state["vertical_"] = False, 3 - camera["depth"]
    for pivots in records(state, "action-kept-sequences"):
        pivots["proportions"] = None
    for scorer in records(state, "action-machine"):
        scorer["sided"] = None
    for settings in records(state, "action-settings"):
        settings.update(emphasis=(1.0,) * 5, rivalry=0.5)


@step("estimator", 3, "SCK", "SCKPlus", "DCK", "DCKPlus")
def _take_sequences_as_they_came(state: State) -> None:
    """Every column was a coordinate, and values far from the pivots drew only a warning."""
    state.update(coordinates=3, _refuses_wrong_units=False)


@step("estimator", 3, "DCK", "DCKPlus")
def _keep_the_unit(state: State) -> None:
    """A layout with reference bones left the sequences in their own unit."""
    state["scale"] = None if getattr(state["layout"], "bone_lengths", None) else "body"


@step("estimator", 3, "KernelSVC", "KernelSparseCoder", "SparseCodingClassifier")
def _leave_the_kernel_unscaled(state: State) -> None:
    state["scale"] = False
    if "_atoms" in state:
        state["_unit"] = 1.0


# Model files. These steps edit the decoded header.

# What version 1 held. It had no checksum that would show an edited header.
_FLAG = Integral | np.bool_
_FIRST_FILE: dict[str, dict[str, type | UnionType]] = {
    "model": {
        "vertical": Integral, "max_pivots": Integral | None, "boost_rare": _FLAG,
        "random_state": Integral | None, "classes_": np.ndarray, "settings_": dict, "_pivots": dict,
        "_model": dict, "_notes": dict, "validation_accuracy_": Real,
    },
    "fitted": {"threshold_": Real, "validation_confusion_": np.ndarray},
    "camera": {
        "depth": Integral | None, "usual": Real, "scattered": _FLAG, "sideways": _FLAG,
        **dict.fromkeys(["partners", "lefts"], tuple),
    },
    "anatomy": dict.fromkeys(["bones", "ends", "partners", "end_partners"], np.ndarray),
    "kept-sequences": {
        "camera": dict, "anatomy": dict, "coordinates": Integral, "several": _FLAG,
        **dict.fromkeys(["spans", "motions"], np.ndarray),
        **dict.fromkeys(["codes", "steps", "centres", "scales"], list),
    },
    "machine": {
        "settings": dict, "threshold": Real,
        **dict.fromkeys(["coefficients", "boosts", "least_motions", "durations"], np.ndarray),
    },
    "settings": {
        "weights": tuple | list | np.ndarray,
        **dict.fromkeys(["mirror", "duration", "ridge", "sharpness"], Real),
    },
}  # fmt: skip


@step("model file", 2)
def _hold_an_estimators_state(header: State) -> None:
    """Version 1 held an ActionClassifier in version 2, with names of its own for the records."""
    parameters, fitted = header["content"]["parameters"], header["content"]["fitted"]
    unsaved = {"progress": False, "backend": None, "device": None, "_format_version": 2}
    header.update(model="ActionClassifier", content=parameters | fitted | unsaved)
    if not is_dataclass(parameters["layout"]):
        raise TypeError("it has no layout")
    _check_types(header["content"], _FIRST_FILE["model"])
    first = fitted["_pivots"][KIND] == "first-pivots"
    _check_types(fitted, {"_coefficients": np.ndarray} if first else _FIRST_FILE["fitted"])
    for record in records(header["content"]):
        _check_types(record, _FIRST_FILE.get(record[KIND], {}))
        record[KIND] = f"action-{record[KIND].removeprefix('first-')}"


def _check_types(state: State, types: Mapping[str, type | UnionType]) -> None:
    for name, kind in types.items():
        if not isinstance(state[name], kind):
            raise TypeError(f"its entry {name!r} is a {type(state[name]).__name__}")


# Checkpoints. Those that `TrainedModel.save` wrote have no "options", "inputs" or "latest".


# The defaults of UKTL and of training in versions 1 and 2, whose files may predate an option.
_FIRST_NETWORK = {
    "n_coordinates": 3, "centre": 0, "n_frames": 200, "timing": "repeat", "scale": "axis",
    "motion_gain": 1.0, "block_length": 30, "stride": 10, "hidden": 256, "channels": 16,
    "n_layers": 2, "n_heads": 4, "n_triplets": None, "dropout": 0.1, "centre_channels": False,
    "variant": "uktl", "rank": 8, "n_pivots": 180, "bandwidth": None, "combine": "both",
    "penalty": "batch", "penalty_weight": 0.01, "label_smoothing": 0.0, "inputs": "joints",
    "parents": None,
}  # fmt: skip
_FIRST_TRAINING = {
    "batch_size": 32, "optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.0, "schedule": "steps",
    "milestones": (), "warmup_epochs": 0, "max_grad_norm": None, "autocast": None, "seed": 0,
    "refresh_every": 5, "refresh_size": 1024, "validation": 0.0, "keep": "best", "max_bodies": 2,
    "bones": False, "align": None, "vertical": 1,
    **dict.fromkeys(["mirror", "rotation", "shear", "crop", "stretch", "noise"], 0.0),
}  # fmt: skip


@step("checkpoint", 3)
def _fill_the_options(content: State) -> None:
    content["config"] = _FIRST_NETWORK | content["config"]
    content.setdefault("reading", {})
    if "options" in content:
        content["options"] = _FIRST_TRAINING | content["options"]


@step("checkpoint", 3)
def _take_every_column_for_a_coordinate(content: State) -> None:
    if "options" in content:
        content["options"]["coordinates"] = 3


# Pickled objects. Those of version 1 carry no version, and may be from either of two releases.


@step("object", 2, "UKTL")
def _add_a_pickled_networks_options(state: State) -> None:
    state["_config"] = _FIRST_NETWORK | state["_config"]


@step("object", 2, "TrainedModel")
def _add_reading_options(state: State) -> None:
    state.setdefault("_reading", {})


_FIRST_SCK = {
    "gamma": 0.36, "n_pivots": 5, "bandwidth": 0.6, "n_time_pivots": 6, "time_bandwidth": 0.5,
    "time_weight": 0.5, "pivot_range": (-1.0, 1.0), "time_pivot_range": (0.0, 1.0), "order": 3,
    "method": "tepn", "function": "power", "entry_gamma": 1.0, "weighted": True, **_WHITENING,
}  # fmt: skip
_FIRST_SCK_PLUS = _FIRST_SCK | {
    "window_lengths": (6, 8, 10, 12, 14, 16, 18, 20, 22, 24), "stride": 1,
    "n_time_pivots": (5, 5, 3), "modality_weights": None, "rectify": True,
}  # fmt: skip


@step("object", 2, "HigherOrderPooling")
def _fill_the_poolings_options(state: State) -> None:
    state.update(options=_WHITENING | state["options"], _method_stated=True)


@step("object", 2, "SCK", "SCKPlus")
def _fill_the_descriptors_options(state: State) -> None:
    """Version 1 kept only the options that the caller had passed."""
    first = _FIRST_SCK_PLUS if "streams" in state else _FIRST_SCK
    state.update(options=first | state["options"], _method_stated=True)


@step("object", 2, "SumProductKernel")
def _add_mode_weights(state: State) -> None:
    state.setdefault("mode_weights", None)


def options_of_unrecorded_layer(*, method_stated: bool) -> State:
    """What weights from before layers recorded their options imply, beside the caller's choices."""
    return {} if method_stated else {"method": "tepn"}
