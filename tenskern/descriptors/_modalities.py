"""SCK+'s modalities: joints through the pivot map, and per-frame scores as they are."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorly as tl

from tenskern._arrays import Array, Sequences, ops
from tenskern._engine import LARGEST, Collection, Part, objects_as_list, validate_types
from tenskern._utils import check_number
from tenskern.descriptors._pivots import Pivots
from tenskern.descriptors._sequences import sequence_collection

JOINTS = "joints"


class Modalities:
    """The checked inputs of one call, which share the weight `total` between them."""

    def __init__(
        self,
        sequences: Sequences,
        scores: Any,
        weights: Any,
        total: float,
        space: Pivots,
        rectify: bool,
    ) -> None:
        named = _named(sequences, scores)
        self.call = validate_types(named.values(), spectral=True)
        self.space, self.rectify = space, rectify
        self.weights = _shares(weights, list(named), total)
        self.poses = sequence_collection(*named.pop(JOINTS), self.call) if JOINTS in named else None
        self.scores = {
            key: Collection(name, x, self.call, ranged=True) for key, (name, x) in named.items()
        }
        self.first = self.poses or next(iter(self.scores.values()))
        for stream in self.scores.values():
            _check_scores(stream, self.first)
        self.joints, coordinates = self.poses.rest if self.poses else (1, 0)
        self.side = coordinates * space.count + sum(x.rest[0] for x in self.scores.values())

    def read(self, part: Part, order: int) -> tuple[Array, list[Array]]:
        """(joints, n, coordinates, frames) tracks, and each stream's (n, classes, frames)."""
        streams = []
        for key, stream in self.scores.items():
            values = stream.padded(part).swapaxes(1, 2)
            low, high = stream.extent
            if (largest := max(-low, high)) > (LARGEST[self.call.work] / 2**16) ** (1 / order):
                raise ValueError(
                    f"{stream.name} reaches {largest:.3g}, too much for order {order}; rescale it"
                )
            values = tl.clip(values, 0.0) if self.rectify else values
            streams.append(math.sqrt(self.weights[key]) * values)
        if self.poses is None:
            return streams[0][None, :, :0], streams
        return ops.contiguous(tl.transpose(self.poses.padded(part), (2, 0, 3, 1))), streams

    def features(self, tracks: Array, streams: list[Array]) -> Array:
        """(joints, n, side, frames): every joint gets a copy of the scores."""
        some, count, _, frames = tracks.shape
        blocks = [ops.broadcast_to(x, (some, *x.shape)) for x in streams]
        if self.poses is not None:
            place = self.space.features(tracks, self.weights[JOINTS])
            blocks.insert(0, place.reshape(some, count, -1, frames))
        return blocks[0] if len(blocks) == 1 and not streams else tl.concatenate(blocks, axis=2)


def _named(sequences: Sequences, scores: Any) -> dict[str, tuple[str, Any]]:
    """Each modality's key, and its name in messages with its collection."""
    named = {} if sequences is None else {JOINTS: ("sequences", objects_as_list(sequences))}
    if isinstance(scores, Mapping):
        if JOINTS in scores:
            raise ValueError(f"scores has a stream named {JOINTS!r}; pass joints as sequences")
        named |= {key: (f"scores[{key!r}]", objects_as_list(x)) for key, x in scores.items()}
    elif scores is not None:
        named["scores"] = ("scores", objects_as_list(scores))
    if not named:
        raise ValueError("there is nothing to describe: pass sequences, scores= or both")
    return named


def _shares(weights: Any, keys: list[str], total: float) -> dict[str, float]:
    if weights is None:
        weights = dict.fromkeys(keys, 1.0)
    if not isinstance(weights, Mapping) or set(weights) != set(keys):
        raise ValueError(f"modality_weights must be a dict with the keys {keys}, got {weights!r}")
    values = {
        key: check_number(f"modality_weights[{key!r}]", weights[key], least=0) for key in keys
    }
    if not any(values.values()):
        raise ValueError(f"modality_weights are all zero: {weights!r}; make one positive")
    return {key: total * value / sum(values.values()) for key, value in values.items()}


def _check_scores(stream: Collection, first: Collection) -> None:
    if len(stream.rest) != 1:
        raise ValueError(
            f"{stream.name}[0] has shape {(int(stream.lengths[0]), *stream.rest)}, but one "
            "sequence's scores are (frames, classes); pass a single sequence's as [scores]"
        )
    if len(stream) != len(first):
        raise ValueError(f"{stream.name} has {len(stream)} items but {first.name} has {len(first)}")
    for i in np.flatnonzero(stream.lengths != first.lengths)[:1]:
        raise ValueError(
            f"{stream.name}[{i}] has {stream.lengths[i]} frames but {first.name}[{i}] has "
            f"{first.lengths[i]}; resample one to the other"
        )
