"""Late fusion of descriptors, by weighted concatenation."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.pipeline import FeatureUnion, Pipeline, make_union
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted, validate_data

from tenskern._arrays import ArrayLike, ItemsLike, LabelsLike
from tenskern._utils import check_number
from tenskern.learn._base import FLOATS
from tenskern.learn._items import weights_of
from tenskern.learn._stored import StoredEstimator


class DescriptorScaler(OneToOneFeatureMixin, TransformerMixin, StoredEstimator):  # type: ignore[misc]
    r"""A transformer that puts descriptors of any kind on one scale.

    Rows get unit norm, and are then centred and scaled to unit mean square norm:

    .. math:: x \mapsto (x / \lVert x \rVert - m) / s .

    Descriptors of all kinds then suit one SVM constant (C = 100), and weigh alike when joined.

    Attributes
    ----------
    mean_ : (size,)
        The mean m of the training rows, at unit norm.
    scale_ : float
        Their root mean square distance s from it.

    Examples
    --------
    >>> DescriptorScaler().fit_transform([[3, 0], [-5, 0]])
    array([[ 1.,  0.],
           [-1.,  0.]])

    See Also
    --------
    make_fusion : Scales several descriptors and joins them.
    """

    def fit(self, X: ItemsLike, y: LabelsLike = None, sample_weight: ArrayLike = None) -> Self:
        """Measure the mean and the spread of (n, size) descriptors, under any (n,) weights."""
        rows = normalize(validate_data(self, X, dtype=FLOATS))
        weights = weights_of(sample_weight, len(rows))
        shares = (weights / weights.sum()).astype(rows.dtype)
        first = rows[0].copy()
        rows -= first  # so that equal rows have no spread at all
        offset = shares @ rows
        rows -= offset
        self.mean_ = first + offset
        spread = math.sqrt(shares @ np.einsum("ij,ij->i", rows, rows))
        self.scale_ = spread if spread > 8 * np.finfo(rows.dtype).eps else 1.0
        return self

    def transform(self, X: ItemsLike) -> Any:
        """The scaled (n, size) descriptors."""
        check_is_fitted(self)
        rows = normalize(validate_data(self, X, dtype=FLOATS, reset=False))
        rows -= self.mean_
        rows /= self.scale_
        return rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def make_fusion(*descriptors: Any, weights: Sequence[float] | None = None) -> FeatureUnion:
    r"""A transformer that joins several descriptors into one vector.

    Each goes through a `DescriptorScaler` to give :math:`z_j`, and the result is

    .. math:: [\sqrt{w_1}\, z_1;\ \sqrt{w_2}\, z_2;\ \dots] ,

    so that its dot products are the weighted mean of the descriptors' own.

    Parameters
    ----------
    *descriptors
        Transformers such as `SCK` and `DCK`, which all get the same `X`.
    weights : list of float, optional
        One for each, equal by default. They are divided by their sum.

    Returns
    -------
    FeatureUnion
        Its parameters are named like ``sck__describe__gamma``.

    Examples
    --------
    >>> from tenskern.datasets import make_actions
    >>> from tenskern.learn import DCK, SCK
    >>> data = make_actions(n_subjects=1, n_repeats=1)
    >>> both = make_fusion(SCK(data.layout, n_time_pivots=7), DCK(data.layout), weights=[2, 1])
    >>> both.fit_transform(data.sequences).shape
    (8, 57400)

    See Also
    --------
    ActionClassifier : Chooses descriptors and their weights by itself.
    """
    given = [1.0] * len(descriptors) if weights is None else weights
    if not descriptors or np.shape(given) != (len(descriptors),):
        raise ValueError(
            f"got {len(descriptors)} descriptors and weights={weights!r}; pass one descriptor or "
            "more, and one weight for each"
        )
    shares = [check_number("each of weights", weight, least=0) for weight in given]
    if not any(shares):
        raise ValueError(f"weights are all zero: {weights!r}; make one positive")
    named = make_union(*descriptors).transformer_list
    return FeatureUnion(
        [(name, Pipeline([("describe", x), ("scale", DescriptorScaler())])) for name, x in named],
        transformer_weights={
            name: math.sqrt(share / sum(shares))
            for (name, _), share in zip(named, shares, strict=True)
        },
    )
