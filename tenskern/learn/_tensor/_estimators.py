"""A classifier and a regressor for tensors of any order, which tune themselves."""

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from tenskern._arrays import Array, ItemsLike, LabelsLike
from tenskern.learn._base import to_host, warn
from tenskern.learn._tensor._base import TensorEstimator
from tenskern.learn._tensor._calibration import (
    fitted_coefficients,
    fitted_spreads,
    log_probabilities,
)
from tenskern.learn._tensor._model import Model
from tenskern.learn._tensor._solving import HeldOut, Problem


class TensorClassifier(ClassifierMixin, TensorEstimator):  # type: ignore[misc]
    r"""Classifies vectors, signals, images or tensors of any order, with nothing to tune.

    It describes a tensor in several views: its entries; each mode's covariance; and along each
    ordered mode, such as time, its changes, dynamics, trajectory, spectrum, quantiles and local
    patterns. With :math:`D_v` the squared distance in view v over its training median,

    .. math:: k = 1 + \sum_v w_v e^{-D_v / 2} + c \exp\Big(-\sum_v b_v D_v\Big).

    `fit` chooses w, b, c and the noise by a Gaussian process's marginal likelihood of the classes,
    on 1,000 tensors at most; with groups, by the error on each group when it is left out. It also
    weighs the indices along each mode, where the targets give enough evidence for that. The
    probabilities are calibrated on held-out predictions.

    Parameters
    ----------
    ordered : int or sequence of int, optional
        The modes whose indices have an order, counted from 0 within one tensor, or by their
        `mode_names`; ``()`` for none. By default, those of 8 or more indices whose neighbours are
        alike. A mode whose length varies is always ordered.
    mode_names : sequence of str, optional
        What to call the modes in `view_shares_` and in plots.
    max_pivots : int, optional
        The most training tensors whose features are kept. The rest only fit the coefficients. By
        default as many as the working memory holds, up to 2,048.
    random_state : int, optional
        The seed of the draw of pivots.
    progress : bool
        Show progress bars.
    backend, device : str, optional
        Where the views and the kernel are computed: by default on the active backend. Preparation,
        tuning and solving run on the host.

    Attributes
    ----------
    classes_ : (classes,)
    class_weight_ : (classes,)
        Each class's median `sample_weight`, up to a common factor. It multiplies the class's odds.
    view_shares_ : dict
        Each view's share of the kernel's variance, largest first. They add up to 1.
    shape_, ordered_, mode_names_ : tuple
        The shape of one tensor, its ordered modes, and the names of all its modes.
    validation_score_ : float
        The accuracy on training tensors, or groups, that were held out. They also tuned the
        kernel, so it leans high. NaN if no class has two.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = TensorClassifier().fit(digits.images[:100], digits.target[:100])
    >>> model.predict(digits.images[100:105]).tolist()
    [4, 0, 5, 3, 6]

    See Also
    --------
    TensorRegressor : The same for numbers.
    tenskern.plot.importance : Draws what mattered.
    tenskern.distributed.fit_stored : Fits on a Dask cluster.
    """

    def predict(self, X: ItemsLike) -> Array:
        """The likeliest class of each tensor."""
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: ItemsLike) -> Array:
        """The (n, classes) probabilities."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: ItemsLike) -> Array:
        """The logarithms of `predict_proba`."""

        def of_block(block: Array) -> Array:
            scores, priors = self.model_.scores(block), self.model_.mean
            return log_probabilities(scores, priors, self.calibration_, self.class_weight_)

        return self._mapped(X, of_block)

    def predict_all(self, X: ItemsLike) -> dict[str, Array]:
        """`predict_proba`, under the key "probabilities"."""
        return {"probabilities": self.predict_proba(X)}

    def _problem(self, y: LabelsLike, weights: Array, groups: Array | None) -> Problem:
        y = _one_for_each(column_or_1d(to_host(y), warn=True), len(weights))
        check_array(y, ensure_2d=False, dtype=None, input_name="y")
        if None in (given := y.tolist()):
            raise ValueError(f"y[{given.index(None)}] is None; leave out tensors without a label")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if not np.ptp(labels[weights > 0]):
            raise ValueError("y has only one class; a classifier needs two or more")
        if groups is not None and not _recurs(labels, groups, weights).any():
            warn("no class is in two groups, so none can be held out; groups is ignored")
            groups = None
        return Problem(labels, len(self.classes_), weights, groups)

    def _calibrate(self, problem: Problem, model: Model, held: HeldOut) -> None:
        groups = np.arange(len(problem.weights)) if problem.groups is None else problem.groups
        labels = problem.targets[held.rows]
        usable = _recurs(problem.targets, groups, problem.weights)[labels]
        self.calibration_ = fitted_coefficients(held, labels, model.mean, usable)
        self.class_weight_ = problem.class_weights()
        logs = log_probabilities(held.scores, model.mean, self.calibration_, self.class_weight_)
        right, weights = logs.argmax(1) == labels, problem.weights[held.rows] * usable
        score = np.average(right, weights=weights) if usable.any() else np.nan
        self.validation_score_ = float(score)


class TensorRegressor(MultiOutputMixin, RegressorMixin, TensorEstimator):  # type: ignore[misc]
    """Predicts numbers, with error bars, from vectors, signals, images or tensors of any order.

    It is the Gaussian process of `TensorClassifier`. Several targets share one kernel.

    Parameters
    ----------
    ordered, mode_names, max_pivots, random_state, progress, backend, device
        As in `TensorClassifier`.

    Attributes
    ----------
    view_shares_, shape_, ordered_, mode_names_
        As in `TensorClassifier`.
    validation_score_ : float
        The R^2 on training tensors, or groups, that were held out. They also tuned the kernel, so
        it leans high.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(120, 3, 4))
    >>> y = X[:, 0, 1] * X[:, 0, 2]
    >>> model = TensorRegressor().fit(X[:100], y[:100])
    >>> model.score(X[100:], y[100:]) > 0.9
    True
    >>> mean, std = model.predict(X[100:], return_std=True)

    See Also
    --------
    TensorClassifier : The method, and the same for classes.
    """

    def predict(self, X: ItemsLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The expected targets, and with `return_std` their standard deviations, noise included.

        The deviations are scaled so that ``mean +- 1.645 std`` held 90% of the held-out targets.
        """

        def of_block(block: Array) -> Array:
            found = [self.model_.scores(block)]
            if return_std:
                found.append(np.sqrt(self.model_.variances(block))[:, None] * self.calibration_)
            return np.stack(found, axis=1)

        both = self._mapped(X, of_block)
        both = both.reshape(*both.shape[:2], *self.target_shape_)
        return (both[:, 0], both[:, 1]) if return_std else both[:, 0]

    def predict_all(self, X: ItemsLike) -> dict[str, Array]:
        """The expected targets and their standard deviations, under "value" and "std"."""
        return dict(zip(("value", "std"), self.predict(X, return_std=True), strict=True))

    def _problem(self, y: LabelsLike, weights: Array, groups: Array | None) -> Problem:
        y = check_array(to_host(y), ensure_2d=False, dtype=float, input_name="y")
        y = _one_for_each(y, len(weights))
        if np.count_nonzero(weights) < 2:
            raise ValueError("X has 1 sample that counts; a regressor needs two or more")
        self.target_shape_ = y.shape[1:]
        return Problem(y.reshape(len(y), -1), None, weights, groups)

    def _calibrate(self, problem: Problem, model: Model, held: HeldOut) -> None:
        targets, unit = problem.targets[held.rows], np.where(model.unit > 0, model.unit, 1)
        self.calibration_ = fitted_spreads(held, targets, model.unit)
        self.validation_score_ = np.nan
        if len(targets) > 1:
            score = r2_score(targets / unit, held.scores / unit, sample_weight=held.weights)
            self.validation_score_ = float(score)


def _one_for_each(y: Array, count: int) -> Array:
    if len(y) != count:
        raise ValueError(f"y has {len(y)} targets, but X has {count} tensors; give one for each")
    return y


def _recurs(labels: Array, groups: Array, weights: Array) -> Array:
    """For each class, whether it is in two groups, so that it is known when either is left out."""
    classes = labels.max() + 1
    pairs = np.unique((groups * classes + labels)[weights > 0])
    return np.bincount(pairs % classes, minlength=classes) > 1
