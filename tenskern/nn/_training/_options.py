"""The options of a training run."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tenskern._utils import check_choice, check_int, check_number, check_positive
from tenskern.nn._uktl import UKTL
from tenskern.skeleton._internal import check_vertical

FROM_DATA = ("n_joints", "n_classes", "n_coordinates", "parents")
_COUNTS = {
    "epochs": 1, "batch_size": 1, "warmup_epochs": 0, "refresh_every": 0, "refresh_size": 1,
    "max_bodies": 1, "seed": 0,
}  # fmt: skip
_LIMITS = {
    "momentum": 0.999, "weight_decay": math.inf, "validation": 0.9,
    "mirror": 1, "rotation": 180, "shear": 1, "crop": 0.9, "stretch": 0.9, "noise": math.inf,
}  # fmt: skip
_WORDS = {
    "optimizer": ("sgd", "adamw"),
    "schedule": ("steps", "cosine"),
    "keep": ("best", "last"),
}
_OPTIONAL_WORDS = {"autocast": ("bfloat16", "float16"), "align": ("frame", "sequence")}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """All that decides a run, beside its data. `train` documents the fields.

    They hold plain Python values, which a checkpoint can store.
    """

    model: Mapping[str, Any] = field(default_factory=dict)

    epochs: int
    batch_size: int = 32
    optimizer: str = "sgd"
    learning_rate: float
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: str = "steps"
    milestones: tuple[int, ...] = ()
    warmup_epochs: int = 0
    max_grad_norm: float | None = None
    autocast: str | None = None
    seed: int = 0

    refresh_every: int = 5
    refresh_size: int = 1024
    validation: float = 0.0
    keep: str = "best"

    max_bodies: int = 2
    bones: bool = False
    align: str | None = None
    vertical: int | None = None
    coordinates: int | None = None

    mirror: float = 0.0
    rotation: float = 0.0
    shear: float = 0.0
    crop: float = 0.0
    stretch: float = 0.0
    noise: float = 0.0

    def __post_init__(self) -> None:
        given = vars(self)
        checked: dict[str, Any] = {
            name: check_int(name, given[name], least=least) for name, least in _COUNTS.items()
        }
        for name, most in _LIMITS.items():
            checked[name] = check_number(name, given[name], least=0, most=most)
        for name, words in (_WORDS | _OPTIONAL_WORDS).items():
            if name in _WORDS or given[name] is not None:
                checked[name] = str(check_choice(name, given[name], words))
        checked["learning_rate"] = check_positive("learning_rate", self.learning_rate)
        if self.max_grad_norm is not None:
            checked["max_grad_norm"] = check_positive("max_grad_norm", self.max_grad_norm)
        if not isinstance(self.milestones, Iterable):
            raise TypeError(f"milestones must be a list of epochs, got {self.milestones!r}")
        checked["milestones"] = tuple(check_int("each of milestones", x) for x in self.milestones)
        if not isinstance(self.bones, bool):
            raise TypeError(f"bones must be True or False, got {self.bones!r}")
        if self.vertical is not None:
            checked["vertical"] = check_vertical(self.vertical)
        if self.coordinates is not None:
            checked["coordinates"] = check_int("coordinates", self.coordinates)
        _check_names("model option", self.model, model_options())
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def changed(self, options: Mapping[str, Any]) -> "TrainingOptions":
        """This recipe with other values. Options of the model are added to its own."""
        if misplaced := [x for x in options if x in model_options() and x not in vars(self)]:
            raise TypeError(f"{misplaced[0]} is the model's; pass model={{{misplaced[0]!r}: ...}}")
        _check_names("option", options, [x.name for x in fields(self)])
        model = options.get("model") or {}
        if not isinstance(model, Mapping):
            raise TypeError(f"model must be a dict of UKTL's options, got {type(model).__name__}")
        recipe = replace(self, **{**options, "model": {**self.model, **model}})
        if "milestones" in options and recipe.milestones and recipe.schedule != "steps":
            raise ValueError(
                f"milestones have no effect on the schedule {recipe.schedule!r}; set schedule to "
                "'steps', or leave them out"
            )
        return recipe

    def rate(self, step: int, steps_per_epoch: int) -> float:
        """The learning rate of a step, counted from 0 over the whole run."""
        warmup, total = self.warmup_epochs * steps_per_epoch, self.epochs * steps_per_epoch
        if step < warmup:
            return self.learning_rate * (step + 1) / warmup
        if self.schedule == "cosine":
            done = (step - warmup) / (total - warmup)
            return self.learning_rate * (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate / 10 ** sum(step >= x * steps_per_epoch for x in self.milestones)


def model_options() -> list[str]:
    """The options of `UKTL` that the data does not decide."""
    return [name for name in inspect.signature(UKTL).parameters if name not in FROM_DATA]


def _check_names(kind: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"there is no {kind} {name!r}; they are {', '.join(known)}")
