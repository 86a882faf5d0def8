"""From raw sequences to the model's input: gaps, bodies, and random changes for training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tenskern._arrays import LabelsLike, Sequences
from tenskern._store import Versioned
from tenskern.nn._training._options import TrainingOptions
from tenskern.skeleton import Layout, preprocess
from tenskern.skeleton._internal import (
    bodies_of,
    clean_sequences,
    ground_axes,
    mirrored,
    occupied,
    resampled,
)


@dataclass(frozen=True)
class Preprocessor(Versioned):
    """What is done to every sequence, in training and in prediction alike."""

    layout: Layout
    n_coordinates: int
    max_bodies: int
    steps: dict[str, Any]  # the options of `preprocess`
    least_presence: float = 0.25  # of a further body, as a share of the main actor's frames

    def __call__(self, sequences: Sequences) -> list[Any]:
        """Finite (bodies, frames, joints, coordinates) arrays of float32.

        Each body loses its empty frames; one seen for less time than another then repeats. A
        passer-by is left out, since the model gives all bodies the same weight.
        """
        samples = []
        coordinates = self.n_coordinates
        for i, clean in enumerate(clean_sequences(sequences, self.layout, coordinates=coordinates)):
            if clean.shape[-1] != coordinates:
                raise ValueError(
                    f"sequences[{i}] is {clean.shape[-1]}-D, but the model is for {coordinates}-D "
                    "sequences; train one on data like this"
                )
            bodies = bodies_of(clean)
            presence = occupied(bodies).sum(axis=1)
            bodies = bodies[presence >= self.least_presence * presence[0]][: self.max_bodies]
            tracks = preprocess(bodies, self.layout, coordinates=coordinates, **self.steps)
            frames = np.arange(max(map(len, tracks)))
            samples.append(np.array([x[frames % len(x)] for x in tracks], dtype=np.float32))
        return samples


def augmented(
    sample: Any, layout: Layout, recipe: TrainingOptions, rng: np.random.Generator
) -> Any:
    """A prepared sample, changed at random. All its bodies change alike."""
    frames, coordinates = sample.shape[1], sample.shape[3]
    ground = ground_axes(1 if recipe.vertical is None else recipe.vertical)
    ground = ground if coordinates == 3 else (0, 1)
    if recipe.crop:
        kept = max(1, round(frames * (1 - rng.uniform(0, recipe.crop))))
        start = rng.integers(frames - kept + 1)
        sample = sample[:, start : start + kept]
    if recipe.stretch:
        factor = 1 + rng.uniform(-recipe.stretch, recipe.stretch)
        sample = resampled(sample, max(1, round(sample.shape[1] * factor)))
    if rng.random() < recipe.mirror:
        sample = mirrored(sample, layout, ground[0])
    if recipe.rotation or recipe.shear:
        angle = np.radians(rng.uniform(-recipe.rotation, recipe.rotation))
        turn, cos, sin = np.eye(coordinates), np.cos(angle), np.sin(angle)
        turn[np.ix_(ground, ground)] = [[cos, sin], [-sin, cos]]
        slant = rng.uniform(-recipe.shear, recipe.shear, turn.shape)
        np.fill_diagonal(slant, 1)
        sample = sample @ (turn @ slant).astype(np.float32)
    if recipe.noise:
        sample = sample + recipe.noise * rng.standard_normal(sample.shape, dtype=np.float32)
    return sample


def as_batch(samples: Sequence[Any], model: nn.Module) -> list[Tensor]:
    """Prepared samples on the model's device and in its dtype."""
    like = next(model.parameters())
    return [torch.from_numpy(np.ascontiguousarray(x)).to(like) for x in samples]


def held_out(labels: LabelsLike, groups: LabelsLike, share: float, rng: np.random.Generator) -> Any:
    """Which sequences validate: a `share` of the groups or, without any, of each class.

    No class loses its last training sequence.
    """
    held, left = np.zeros(len(labels), dtype=bool), np.bincount(labels)
    if not share:
        return held
    if groups is None:
        for label, count in enumerate(left):
            wanted = min(max(1, round(share * count)), count - 1)
            held[rng.permutation(np.flatnonzero(labels == label))[:wanted]] = True
    else:
        members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        wanted = max(1, round(share * len(members)))
        for group in rng.permutation(len(members)):
            rest = left - np.bincount(labels[members[group]], minlength=len(left))
            if wanted and rest.all():
                held[members[group]], left, wanted = True, rest, wanted - 1
    if not held.any():
        raise ValueError(
            f"validation={share:g} can hold out no {'sequence' if groups is None else 'subject'} "
            "without leaving a class untrained; give more data, or set validation to 0"
        )
    return held
