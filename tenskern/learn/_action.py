"""From raw skeleton sequences to labels."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tenskern._utils import check_int, progress_bar
from tenskern.learn._action_labels import encoded, spread_over_classes
from tenskern.learn._action_pivots import KeptSequences
from tenskern.learn._action_ridge import WEIGHTS, Model, tuned
from tenskern.learn._action_views import VIEWS
from tenskern.learn._base import BackendEstimator, to_host
from tenskern.skeleton import Layout
from tenskern.skeleton._internal import admitted, check_layout, depth_axis, main_track

_MOST_TUNED = 1500


class ActionClassifier(ClassifierMixin, BackendEstimator):  # type: ignore[misc]
    """Recognises actions in raw skeleton sequences, with one set of defaults for every layout.

    It pools a sequence three ways, each with time and EPN: as SCK does, each bone's direction
    with its end's velocity; without pivots, those and the joint's motion about its mean place;
    and at order 2, all bones together. Kernel ridge regression, with a Gaussian of these
    descriptors and of their mirror images, gives each class a score. `fit` tunes the mix, the
    mirror's weight, the ridge and the probabilities by leaving out one group at a time.

    The kernel is ``k(x, y) = 1 + g(x, y) + mirror * g(x mirrored, y)``, where
    ``g = exp(-(sum_v w_v d_v^2 + 0.03 t^2) / 4)``, d_v is the distance between the descriptors of
    view v, and t that between the log lengths, each in units of the training set's spread.

    Sequences are (frames, joints, 2 or 3), or (bodies, frames, joints, 2 or 3) with the main
    actor first, of any lengths and in any unit. NaN marks a missing joint.

    Parameters
    ----------
    layout
        The joints. Names with "left" and "right" enable mirroring, and turning to the front.
    vertical
        The axis that points up or down in 3-D: 1 for y, 2 for z. `fit` warns if the bodies'
        left-to-right lines lie along it.
    max_pivots
        The most training sequences to keep, which bounds memory. Of a larger training set so many
        are drawn, evenly from the classes, and the others only fit their coefficients.
    random_state
        The seed of that draw.
    progress
        Show progress bars.

    Attributes
    ----------
    classes_
        The labels, sorted if they can be.
    settings_
        What was tuned: each descriptor's weight, "mirror", "ridge" and "sharpness".
    validation_accuracy_
        The accuracy on the held-out groups. It chose the settings, so it leans high. NaN if no
        class is in two groups.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> train, test = (make_actions(n_subjects=3, n_repeats=1, seed=seed) for seed in (0, 1))
    >>> model = ActionClassifier(train.layout).fit(train.sequences, train.labels, train.subjects)
    >>> model.score(test.sequences, test.labels) > 0.9
    True
    """

    def __init__(
        self,
        layout: Layout,
        *,
        vertical: int = 1,
        max_pivots: int = 4096,
        random_state: Any = 0,
        progress: bool = False,
        backend: str | None = None,
        device: str | None = None,
    ) -> None:
        self.layout = layout
        self.vertical = vertical
        self.max_pivots = max_pivots
        self.random_state = random_state
        self.progress = progress
        self.backend = backend
        self.device = device

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from raw sequences `X` and their labels `y`, of any hashable type.

        `groups` names each sequence's subject. Without it single sequences are left out in turn,
        which makes the probabilities too sure of themselves for new people.
        """
        check_layout(self.layout)
        depth = depth_axis(self.vertical)
        sequences = _checked(X, self.layout)
        classes, labels = encoded("y", y, len(sequences))
        folds = (
            np.arange(len(labels)) if groups is None else encoded("groups", groups, len(labels))[1]
        )
        if not folds.any():  # one subject
            folds = np.arange(len(labels))
        if len(classes) < 2:
            (only,) = classes.tolist()
            raise ValueError(f"y has the one class {only!r}; a classifier needs two or more")
        most = check_int("max_pivots", self.max_pivots, least=len(classes))
        drawn, targets = (
            spread_over_classes(labels, self.random_state),
            np.eye(len(classes))[labels],
        )
        kept, others = np.sort(drawn[:most]), np.sort(drawn[most:])

        with (
            self._placement(X) as place,
            progress_bar(self.progress, len(labels), "item") as advance,
        ):
            pivots = KeptSequences.of(
                [sequences[i] for i in kept], self.layout, self.vertical, place, advance
            )
            if pivots.camera.sideways:
                warnings.warn(
                    f"the bodies' left-to-right lines lie near axis {self.vertical}, which "
                    f"vertical={self.vertical} calls up; unless they lie on their sides, pass "
                    f"vertical={depth}, or reorder the coordinates so that y is up",
                    stacklevel=2,
                )
            distances = pivots.own_distances(place)
            some = np.searchsorted(kept, np.sort(drawn[: min(most, _MOST_TUNED)]))
            start = Model(WEIGHTS, 0.5 if len(distances.views) > 1 else 0.0)
            model, accuracy = tuned(
                start, distances.among(some), targets[kept[some]], folds[kept[some]]
            )
            gram = model.kernel(distances)
            del distances
            rows = pivots.kernel_rows([sequences[i] for i in others], model, place, advance)
            coefficients = _solved(model, gram, targets[kept], rows, targets[others])

        self._pivots, self._model, self._coefficients = pivots, model, coefficients
        self.classes_, self.validation_accuracy_ = classes, accuracy
        shares = {
            view: x / sum(model.weights) for view, x in zip(VIEWS, model.weights, strict=True)
        }
        self.settings_ = shares | {x: getattr(model, x) for x in ("mirror", "ridge", "sharpness")}
        return self

    def predict(self, X: Any) -> Any:
        """The (n,) labels."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: Any) -> Any:
        """(n, classes) scores, near 1 for the right class and 0 for the others.

        Of two classes it is (n,), and positive for ``classes_[1]``.
        """
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Any:
        """(n, classes) probabilities: a softmax of the scores, calibrated on held-out groups."""
        scores = self._scores(X)
        return softmax(self._model.sharpness * scores, axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, for labels of any type."""
        predicted = self.predict(X)
        classes, labels = encoded("y", y, len(predicted))
        return float(np.average(predicted == classes[labels], weights=sample_weight))

    def _scores(self, X: Any) -> Any:
        check_is_fitted(self)
        pivots = self._pivots
        sequences = _checked(X, pivots.camera.layout, pivots.coordinates)
        with (
            self._placement(X) as place,
            progress_bar(self.progress, len(sequences), "item") as bar,
        ):
            blocks = pivots.kernel_rows(sequences, self._model, place, bar)
            return np.concatenate([rows @ self._coefficients for _, rows in blocks])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = True
        return tags


def _checked(X: Any, layout: Layout, coordinates: int | None = None) -> list[Any]:
    """The sequences as host arrays. Doing this first names a bad one before any work is done."""
    sequences = []
    for name, x in admitted(to_host(X), layout):
        main_track(name, x)
        coordinates = coordinates or x.shape[-1]
        if x.shape[-1] != coordinates:
            raise ValueError(
                f"{name} has {x.shape[-1]} coordinates, but the first training sequence has "
                f"{coordinates}; make all 2-D or all 3-D"
            )
        sequences.append(x)
    if not sequences:
        raise ValueError("X is empty; pass at least one sequence")
    return sequences


def _solved(model: Model, gram: Any, targets: Any, blocks: Iterator[Any], more: Any) -> Any:
    """The pivots' coefficients, fitted to their `targets` and to those of `more` sequences."""
    regular, ridge = model.regularized(gram)
    if not len(more):
        return np.linalg.solve(regular, targets)
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-10 * values[-1]
    values, whitening = values[kept], vectors[:, kept] / np.sqrt(values[kept])
    normal, right = np.diag(values + ridge), (gram @ whitening).T @ targets
    for some, rows in blocks:
        features = rows @ whitening
        normal += features.T @ features
        right += features.T @ more[some]
    return whitening @ np.linalg.solve(normal, right)
