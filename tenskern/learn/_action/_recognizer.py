"""A fitted model's whole way from clean sequences to predictions."""

from dataclasses import dataclass, replace

import numpy as np

from tenskern.learn._action._partial import TrainingPoses
from tenskern.learn._action._pivots import KeptSequences
from tenskern.learn._action._scorer import Predictions, Scorer
from tenskern.learn._base import Place
from tenskern.skeleton._internal import Poses, Tree, bodies_of, occupied

_GLIMPSE = 0.5  # of the main actor's frames; a body that is seen in fewer is not judged


@dataclass(frozen=True)
class Recognizer:
    """The kept training sequences, and the regressions on the distances to them."""

    pivots: KeptSequences
    scorer: Scorer
    poses: TrainingPoses | None = None

    def predict(self, sequences: list[Poses], place: Place) -> Predictions:
        """Of each sequence. A model of one person judges the body that `actors` picks."""
        if self.pivots.several or all(x.ndim == 3 or len(x) == 1 for x in sequences):
            return self._predict_by_seen_joints(sequences, place)
        return self.actors(sequences, place)[1]

    def actors(self, sequences: list[Poses], place: Place) -> tuple[list[Poses], Predictions]:
        """Each sequence's main actor, or another body that is more familiar."""
        bodies, groups = list[Poses](), []
        for tracks in map(bodies_of, sequences):
            frames = occupied(tracks).sum(axis=1)
            tracks = tracks[frames >= _GLIMPSE * frames[0]]
            groups.append(len(bodies) + np.arange(len(tracks)))
            bodies += list(tracks)
        found = self._predict_by_seen_joints(bodies, place)
        chosen = [group[found.familiarity[group].argmax()] for group in groups]
        return [bodies[i] for i in chosen], found.among(np.array(chosen))

    def _predict_by_seen_joints(self, sequences: list[Poses], place: Place) -> Predictions:
        """A partial model's margins are scaled, so that the whole body's threshold suits them."""
        if self.poses is None or not any(np.isnan(x).any() for x in sequences):
            return self._predict_in_any_aspect(sequences, place)
        tree, groups = Tree(self.pivots.camera.layout), dict[tuple[int, ...], list[int]]()
        for i, x in enumerate(sequences):
            groups.setdefault(self.poses.hidden_joints(x, tree), []).append(i)
        parts = []
        for hidden, members in groups.items():
            model = self
            if hidden:
                model = Recognizer(
                    *self.poses.model_without(hidden, self.pivots, self.scorer, place)
                )
            found = model._predict_in_any_aspect([sequences[i] for i in members], place)
            scale = self.scorer.threshold / model.scorer.threshold
            parts.append(replace(found, margins=scale * found.margins))
        order = np.argsort(np.concatenate(list(groups.values())))
        columns = zip(*(vars(x).values() for x in parts), strict=True)
        return Predictions(*map(np.concatenate, columns)).among(order)

    def _predict_in_any_aspect(self, sequences: list[Poses], place: Place) -> Predictions:
        """Of each sequence or, if one is more familiar, of a copy in another aspect ratio.

        People who face each other are seen from the side, so their widths say little. Their copy
        counts only if it is known and the sequence is not.
        """
        result = self._predict_as_given(sequences, place)
        proportions, layout = self.pivots.proportions, self.pivots.camera.layout
        known = result.margins >= self.scorer.threshold
        if proportions is None or not (copies := proportions.corrected(sequences, layout, known)):
            return result
        rivals = self._predict_as_given([poses for _, poses in copies], place)
        least = np.full(len(known), -np.inf)
        if self.pivots.several:
            least = np.where(known, np.inf, self.scorer.threshold)
        for j, (i, _) in enumerate(copies):
            if rivals.margins[j] > max(result.margins[i], least[i]):
                for name, values in vars(result).items():
                    values[i] = getattr(rivals, name)[j]
        return result

    def _predict_as_given(self, sequences: list[Poses], place: Place) -> Predictions:
        items = self.pivots.describe(sequences, place)
        distances = self.pivots.distances(items, place)
        return self.scorer.predict(distances, items, several=self.pivots.several)
