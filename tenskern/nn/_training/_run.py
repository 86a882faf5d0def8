"""The epochs of one training run.

Every random draw is seeded by the recipe's seed, the epoch and the draw's purpose, so no generator
has a state to save, and a sample's augmentation is the same in whichever process it falls.
"""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tenskern._arrays import LabelsLike
from tenskern.nn._collective import summed
from tenskern.nn._processes import rank, replicated, world_size
from tenskern.nn._training._options import TrainingOptions
from tenskern.nn._training._samples import as_batch, augmented
from tenskern.nn._training._trained import logits_of
from tenskern.nn._uktl import UKTL
from tenskern.skeleton import Layout

WEIGHTS, VALIDATION, _ORDER, _AUGMENTATION, _DROPOUT, _PIVOTS = range(6)


def generator(
    recipe: TrainingOptions, purpose: int, epoch: int = 0, item: int = 0
) -> np.random.Generator:
    """The random numbers of one purpose."""
    return np.random.default_rng([recipe.seed, purpose, epoch, item])


def seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    """Seed the host's generator, and the device's if it is a GPU."""
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


class Run:
    """A model, its optimiser and its history, advanced an epoch at a time."""

    def __init__(
        self,
        model: UKTL,
        recipe: TrainingOptions,
        layout: Layout,
        samples: list[Any],
        labels: LabelsLike,
        held: Any,
    ) -> None:
        self.model, self.recipe, self.layout = model, recipe, layout
        self.samples, self.labels = samples, torch.as_tensor(labels, device="cpu")
        self.training, self.held = np.flatnonzero(~held), np.flatnonzero(held)
        self.device = next(model.parameters()).device
        self.steps = math.ceil(len(self.training) / recipe.batch_size)
        if (smallest := len(self.training) // self.steps) < world_size():
            raise ValueError(
                f"batches of {smallest} cannot be shared among {world_size()} processes; raise "
                "batch_size, which counts the sequences of all processes together"
            )
        self.optimizer = _optimizer(model, recipe)
        self.scaler = torch.GradScaler(self.device.type, enabled=recipe.autocast == "float16")
        self.network = replicated(model)
        self.step = 0  # within the epoch
        self.history: list[dict[str, float]] = []
        self.kept: dict[str, Any] = {}  # the weights for prediction, and their epoch
        self.extending = False  # whether those are of a finished run, which is now training on

    def state(self) -> dict[str, Any]:
        """The part of a checkpoint that changes from epoch to epoch."""
        latest = {
            "weights": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }
        return {**self.kept, "history": self.history, "latest": latest}

    def restore(self, content: dict[str, Any]) -> None:
        """Take up from a `state`."""
        self.model.load_state_dict(content["latest"]["weights"])
        self.optimizer.load_state_dict(content["latest"]["optimizer"])
        self.scaler.load_state_dict(content["latest"]["scaler"])
        self.kept = {key: content[key] for key in ("weights", "epoch")}
        self.history = content["history"]
        # The cosine raises the rate again, so the model may be worse until it has fallen.
        done, by_merit = len(self.history), self.recipe.keep == "best" and len(self.held) > 0
        finished = content["options"]["epochs"] == done or self.kept["epoch"] < done
        self.extending = finished and self.recipe.schedule == "cosine" and not by_merit

    def next_epoch(self, advance: Callable[[int], None]) -> dict[str, float]:
        """Train and validate once more, and return the epoch's record."""
        epoch, start = len(self.history), time.perf_counter()
        try:
            record = self._train(epoch, advance) | self._validate()
        except (ValueError, torch.linalg.LinAlgError) as error:  # type: ignore[attr-defined]
            # The samples are finite, so what a layer's check or a solver found, the weights made.
            if isinstance(error, ValueError) and "must be finite" not in str(error):
                raise
            raise self._diverged("an activation") from error
        self.history.append(record | {"seconds": time.perf_counter() - start})
        if self.extending and epoch + 1 < self.recipe.epochs:
            return self.history[-1]
        if self.recipe.keep == "last" or max(self.history, key=_merit) is self.history[-1]:
            self.kept = {"weights": copy.deepcopy(self.model.state_dict()), "epoch": epoch + 1}
        return self.history[-1]

    def _train(self, epoch: int, advance: Callable[[int], None]) -> dict[str, float]:
        recipe, self.step = self.recipe, 0
        if epoch == 0 or (recipe.refresh_every and epoch % recipe.refresh_every == 0):
            self._refresh(epoch)
        self.network.train()
        seed_torch(generator(recipe, _DROPOUT, epoch, rank()), self.device)
        order, sums = generator(recipe, _ORDER, epoch).permutation(self.training), np.zeros(2)
        for step, batch in enumerate(np.array_split(order, self.steps)):
            self.step = step
            rate = recipe.rate(epoch * self.steps + step, self.steps)
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            sums += self._update(batch, epoch)
            advance(1)
        loss, accuracy = (sums / len(order)).tolist()
        if not all(x.isfinite().all() for x in self.model.state_dict().values()):
            raise self._diverged("a weight")
        return {"epoch": epoch + 1, "learning_rate": rate, "loss": loss, "accuracy": accuracy}

    def _refresh(self, epoch: int) -> None:
        """Cluster the pivots anew, on training sequences as they are."""
        size, rng = self.recipe.batch_size, generator(self.recipe, _PIVOTS, epoch)
        chosen = [self.samples[i] for i in rng.permutation(self.training)]
        chosen = chosen[: max(self.recipe.refresh_size, world_size())][rank() :: world_size()]
        seed_torch(rng, self.device)
        starts = range(0, len(chosen), size)
        self.model.refresh(as_batch(chosen[i : i + size], self.model) for i in starts)

    def _update(self, batch: Any, epoch: int) -> list[float]:
        """One update. Returns the batch's summed loss and its count of right answers."""
        recipe, own = self.recipe, batch[rank() :: world_size()]
        samples = [
            augmented(
                self.samples[i], self.layout, recipe, generator(recipe, _AUGMENTATION, epoch, i)
            )
            for i in own
        ]
        labels, dtype = self.labels[own].to(self.device), getattr(torch, recipe.autocast or "half")
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, dtype, enabled=recipe.autocast is not None):
            mean, logits = self.network(as_batch(samples, self.model), labels)
        loss = mean * len(own)
        # Processes average their gradients, and their shares of a batch may differ by one.
        self.scaler.scale(loss * world_size() / len(batch)).backward()
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(
            self.model.parameters(), recipe.max_grad_norm or math.inf
        )
        sums = summed(torch.stack([loss.detach(), (logits.argmax(1) == labels).sum()])).tolist()
        if not math.isfinite(sums[0]):
            raise self._diverged("the loss")
        # Under float16 an overflow is how the scaler finds its scale: it skips that update.
        if not norm.isfinite() and self.scaler.get_scale() <= 1:
            raise self._diverged("the gradient")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return sums

    def _validate(self) -> dict[str, float]:
        if not len(self.held):
            return {}
        own = self.held[rank() :: world_size()]
        samples, labels = [self.samples[i] for i in own], self.labels[own]
        logits = logits_of(self.model, samples, self.recipe.batch_size, int(self.labels.max()) + 1)
        sums: list[Tensor] = [
            cross_entropy(logits, labels, reduction="sum"),
            (logits.argmax(1) == labels).sum(),
        ]
        loss, right = summed(torch.stack(sums).to(self.device)).tolist()
        if not math.isfinite(loss):
            raise self._diverged("the validation loss")
        count = len(self.held)
        return {"validation_loss": loss / count, "validation_accuracy": right / count}

    def _diverged(self, what: str) -> FloatingPointError:
        cure = ", or turn autocast off" if self.recipe.autocast else ""
        return FloatingPointError(
            f"{what} is not finite at step {self.step + 1} of epoch {len(self.history) + 1}, which "
            f"was not saved; lower learning_rate from {self.recipe.learning_rate:g} or set "
            f"max_grad_norm{cure}"
        )


def _optimizer(model: UKTL, recipe: TrainingOptions) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=recipe.momentum, **shared)
    return torch.optim.AdamW(model.parameters(), betas=(recipe.momentum, 0.999), **shared)


def _merit(record: dict[str, float]) -> tuple[float, ...]:
    """Validation accuracy, then its loss; without validation, the later epoch is the better."""
    return record.get("validation_accuracy", 0), -record.get("validation_loss", 0), record["epoch"]
