"""A fitted model's whole way from clean sequences to predictions."""

from dataclasses import dataclass

import numpy as np

from tenskern.learn._action._pivots import KeptSequences
from tenskern.learn._action._scorer import Predictions, Scorer
from tenskern.learn._base import Place
from tenskern.skeleton._internal import Poses


@dataclass(frozen=True)
class Recognizer:
    """The kept training sequences, and the regressions on the distances to them."""

    pivots: KeptSequences
    scorer: Scorer

    def predict(self, sequences: list[Poses], place: Place) -> Predictions:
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
