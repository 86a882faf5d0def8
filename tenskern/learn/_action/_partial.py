"""People who are partly out of view, judged by a model of just the joints that are seen."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from tenskern._arrays import HostArray
from tenskern.learn._action._pivots import KeptSequences
from tenskern.learn._action._ridge import Examples
from tenskern.learn._action._scorer import LEAST_MOTION, Scorer, fit_scorer
from tenskern.learn._base import Place
from tenskern.learn._stored import record
from tenskern.skeleton._internal import Poses, Tree, binary_unit, main_track, voters

MOST_CLIPS = 1000

_FRAMES = 48  # that are kept of a clip, at most
_LARGE = 0.3  # body sizes of bone; a smaller part, such as an ear or a foot, is not missed
_FEWEST_JOINTS = 3
_MOST_MODELS = 6  # that are kept in memory


@record("action-training-poses")
@dataclass(frozen=True, eq=False)
class TrainingPoses:
    """Some of the kept sequences as poses, from which any joints can be left out."""

    poses: HostArray  # (frames, joints, coordinates) in half precision, clip after clip
    stops: HostArray  # of the clips
    index: HostArray  # of each clip among the kept sequences
    labels: HostArray  # as in `Examples`, like the next two
    weights: HostArray
    folds: HostArray
    bone_lengths: HostArray  # in body sizes, or 0 for a bone that most clips lack
    boosting: bool

    @classmethod
    def of(
        cls, kept: list[Poses], index: HostArray, examples: Examples, tree: Tree, *, boosting: bool
    ) -> "TrainingPoses":
        """Of the sequences at `index` among the clean `kept` ones, which `examples` describes."""
        clips = [_coarse(main_track(kept[i])) for i in index]
        bones = np.array([np.fmax.reduce(tree.bones(x)[1]) for x in voters(clips)])
        sizes = np.array([tree.reach(x) or 1 for x in np.nan_to_num(bones)])
        usual = np.median(np.nan_to_num(bones) / sizes[:, None], axis=0)
        poses, stops = np.concatenate(clips, dtype="float16"), np.cumsum([len(x) for x in clips])
        some = examples.among(index)
        return cls(poses, stops, index, some.labels, some.weights, some.folds, usual, boosting)

    def hidden_joints(self, sequence: Poses, tree: Tree) -> tuple[int, ...]:
        """The joints of the large parts that one body's clean sequence never shows."""
        lost = np.reshape(np.isnan(sequence).any(axis=-1), (-1, sequence.shape[-2]))
        unseen = np.asarray(lost.all(axis=0))
        if not unseen.any() or np.sum(~unseen) < _FEWEST_JOINTS:
            return ()
        joined = np.zeros((len(unseen),) * 2, bool)
        joined[tree.near, tree.far] = unseen[tree.near] & unseen[tree.far]
        parts = connected_components(joined, directed=False)[1]
        owners = parts[np.where(unseen[tree.far], tree.far, tree.near)]
        sizes = np.bincount(owners, self.bone_lengths, len(unseen))
        return tuple(np.flatnonzero(unseen & (sizes[parts] >= _LARGE)).tolist())

    def model_without(
        self, hidden: tuple[int, ...], pivots: KeptSequences, scorer: Scorer, place: Place
    ) -> tuple[KeptSequences, Scorer]:
        """The whole body's model, fitted again without these joints. The last few are kept."""
        if (model := self._models.pop(hidden, None)) is None:
            model = self._fitted(hidden, pivots, scorer, place)
        self._models[hidden] = model
        for oldest in list(self._models)[:-_MOST_MODELS]:
            self._models.pop(oldest, None)
        return model

    def _fitted(
        self, hidden: tuple[int, ...], pivots: KeptSequences, scorer: Scorer, place: Place
    ) -> tuple[KeptSequences, Scorer]:
        poses = self.poses.astype(np.float64)
        clips = np.split(poses, self.stops[:-1])
        for clip in clips:  # one that shows only the hidden joints stays as it is
            if not np.isnan(np.delete(clip, hidden, axis=1)).any(axis=-1).all():
                clip[:, list(hidden)] = np.nan
        partial = KeptSequences.of(clips, pivots.camera, place, _unseen_progress)
        partial.spans, partial.proportions = pivots.spans[self.index], None
        examples = Examples(self.labels, self.weights, self.folds, len(scorer.boosts))
        every, more = np.arange(len(clips)), (list[Poses](), examples.among(slice(0)))
        fitted, _ = fit_scorer(
            partial, examples, every, more, place, _unseen_progress, boosting=self.boosting
        )
        # A kick is no still pose, though the joints that are seen may hardly move in it.
        least = np.maximum(fitted.least_motions, LEAST_MOTION) * (scorer.least_motions > 0)
        return partial, replace(fitted, least_motions=least)

    @cached_property
    def _models(self) -> dict[tuple[int, ...], tuple[KeptSequences, Scorer]]:
        return {}


def _coarse(track: Poses) -> Poses:
    """At most `_FRAMES` frames, about their middle and within the range of half precision."""
    if len(track) > _FRAMES:
        track = track[np.linspace(0, len(track) - 1, _FRAMES).round().astype(int)]
    columns = track.reshape(-1, track.shape[-1]).T.copy()
    low, high = np.fmin.reduce(columns, axis=1) / 2, np.fmax.reduce(columns, axis=1) / 2
    return (track - (low + high)) / binary_unit(high - low)


def _unseen_progress(count: int) -> None:
    """A fit within a prediction has no progress bar of its own."""
