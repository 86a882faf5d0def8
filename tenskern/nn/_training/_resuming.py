"""Whether a run begins or carries on, and with which options."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tenskern.nn._training import _checkpoint
from tenskern.nn._training._checkpoint import intact
from tenskern.nn._training._options import TrainingOptions
from tenskern.nn._training._presets import recipe_for
from tenskern.skeleton import Layout

_WITHOUT_SIDES = {"align": None, "mirror": 0.0}  # a preset may count on a left and a right


def planned(
    preset: str,
    options: Mapping[str, Any],
    layout: Layout | None,
    path: Path | None,
    *,
    resume: bool,
    overwrite: bool,
) -> tuple[TrainingOptions, dict[str, Any] | None]:
    """The run's recipe, and the checkpoint to resume, if any.

    To fail before the data are read, call it first without the layout.
    """
    if layout is not None and layout.hips is None:
        options = {**_WITHOUT_SIDES, **options}
    recipe = recipe_for(preset, options)
    if (earlier := _earlier_run(path, resume, overwrite)) is None:
        return recipe, None
    with intact(path):
        inherited = [
            "epochs",
            "vertical",
            "coordinates",
            *(_WITHOUT_SIDES if layout is None else ()),
        ]
        recipe = recipe.changed({x: earlier["options"][x] for x in inherited if x not in options})
        done, before = len(earlier["history"]), earlier["options"]["epochs"]
    check_same(path, earlier, "options", asdict(recipe) | {"epochs": before})
    if recipe.epochs < done:
        raise ValueError(
            f"epochs is {recipe.epochs}, but {path} has done {done}; ask for that many or more, "
            "or start a new run"
        )
    return recipe, earlier


def _earlier_run(path: Path | None, resume: bool, overwrite: bool) -> dict[str, Any] | None:
    if resume and overwrite:
        raise ValueError("resume and overwrite contradict each other; choose one")
    if path is None:
        if resume:
            raise ValueError("resume=True needs checkpoint=, the file of the run")
        return None
    _checkpoint.check_destination(path, may_exist=resume or overwrite)
    if not (resume and path.exists()):
        return None
    content = _checkpoint.read(path)
    if "latest" not in content:
        raise ValueError(f"{path} holds a model for prediction alone; resume the run's own file")
    return content


def check_same(path: Path | None, earlier: dict[str, Any], key: str, now: dict[str, Any]) -> None:
    """Refuse to resume if the checkpoint's entry `key` is not as it would be now."""
    with intact(path):
        before, now = earlier[key], _checkpoint.storable(now)
        if key == "options":
            before, now = _flat(before), _flat(now)
        changed = [name for name in before | now if before.get(name) != now.get(name)]
    if changed:
        told = [f"{name}={before.get(name)!r}, not {now.get(name)!r}" for name in changed]
        reason = f"other {', '.join(changed)}" if key == "inputs" else "; ".join(told)
        raise ValueError(
            f"{path} was trained with {reason}; resume it as it began, or start a new run"
        )


def _flat(options: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in (options | options["model"]).items() if name != "model"}
