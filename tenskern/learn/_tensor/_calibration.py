"""Probabilities and intervals, fitted to predictions for training tensors that were held out."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, ndtri

from tenskern._arrays import Array
from tenskern.learn._tensor._solving import HeldOut

_USUAL = np.array([6.0, 0.0, 0.0])
_UNCALIBRATED = np.array([0.1, 1.0, 0.0])  # the scores themselves, as probabilities
_FLOOR = 0.05  # scores under it are all but alike


def log_probabilities(scores: Array, priors: Array, coefficients: Array, weights: Array) -> Array:
    """Of (n, classes) scores, for classes that make up the shares `priors` of the training set.

    By Bayes' rule, the classes' `weights` multiply their odds.
    """
    logits = _terms(scores, priors) @ coefficients + np.log(weights)
    return log_softmax(np.where(priors > 0, logits, -np.inf), axis=1)


def fitted_coefficients(held: HeldOut, labels: Array, priors: Array, usable: Array) -> Array:
    """The coefficients under which the `usable` held-out `labels` are likeliest."""
    count, present = int(usable.sum()), priors > 0
    if not count:
        return _UNCALIBRATED
    terms, weights = _terms(held.scores[usable], priors)[:, present], held.weights[usable]
    # As in Platt's scaling, a run of right answers leaves the doubt of the rule of succession.
    doubt = 1 / (count + 2)
    wanted = (1 - doubt) * (labels[usable, None] == np.flatnonzero(present)) + doubt * priors[
        present
    ]

    def loss(coefficients: Array) -> tuple[float, Array]:
        logs, pull = log_softmax(terms @ coefficients, axis=1), 0.005 * (coefficients - _USUAL)
        slopes = np.tensordot(weights[:, None] * (np.exp(logs) - wanted), terms, 2)
        return pull @ (coefficients - _USUAL) - weights @ np.sum(
            wanted * logs, 1
        ), slopes + 2 * pull

    bounds = [(0.1, None), (0, None), (-2, 2)]
    best = minimize(loss, _USUAL, jac=True, bounds=bounds, options={"ftol": 1e-13}).x
    return best / (1 + 1.5 * held.optimism)


def _terms(scores: Array, priors: Array) -> Array:
    """Scores, which suit distinct classes; their logarithms, for overlapping ones; the priors."""
    soft = np.log(scores + np.hypot(scores, 2 * _FLOOR) + 1e-12)
    base = np.broadcast_to(np.log(priors.clip(1e-12)), scores.shape)
    return np.stack([scores, soft, base], axis=-1)


def fitted_spreads(held: HeldOut, targets: Array, unit: Array) -> Array:
    """For each column, the deviation at a variance of 1 that makes 90% intervals right."""
    errors = np.abs(targets - held.scores) / np.sqrt(held.variances[:, None])
    count = len(errors)
    if count < 2:
        return unit
    # The rank of a conformal interval, and a little more, as these tensors also tuned the kernel.
    level = min(1.0, 0.9 * (count + 1) / count)
    reach = np.quantile(errors, level, axis=0, weights=held.weights, method="inverted_cdf")
    return reach / ndtri(0.95) * (1 + 4 / count + held.optimism / 2)
