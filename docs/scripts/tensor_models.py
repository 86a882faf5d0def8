"""TensorClassifier and TensorRegressor beside their rivals, printed as a Markdown table.

    python docs/scripts/tensor_models.py FOLDER

FOLDER holds tensors/NAME.npz, each with `X`, `y` and `fold`, and eth80/gray32.npz. Each fold from
0 up is tested in turn, and -1 always trains. MiniRocket's column needs aeon.
"""

import argparse
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from tensorly.regression import CP_PLSR, CPRegressor, TuckerRegressor

from tenskern.learn import TensorClassifier, TensorRegressor

# For each set, the mode that MiniRocket reads as time. It needs nine steps.
SETS = {
    "covid": 1,
    "indian_pines": 2,
    "basic_motions": 1,
    "japanese_vowels": 1,
    "scp1": 1,
    "hand_movement": 1,
    "msr_action3d": 0,
    "orl_faces": 1,
    "digits": None,
    "eth80": 0,
}
SEVERITY = np.array([4.0, 1, 2, 0, 3])
TENSORLY = {
    "CP_PLSR": CP_PLSR,
    "CPRegressor": lambda rank: CPRegressor(rank, reg_W=10, random_state=0, verbose=0),
    "TuckerRegressor": lambda rank: TuckerRegressor(
        [rank] * 2, reg_W=10, random_state=0, verbose=0
    ),
}


class OfTensorLy(RegressorMixin, BaseEstimator):
    """One of TensorLy's regressors, on centred data."""

    def __init__(self, name, rank=1):
        self.name, self.rank = name, rank

    def fit(self, X, y):
        self.centre_, self.mean_ = X.mean(0), y.mean()
        self.model_ = TENSORLY[self.name](self.rank)
        self.model_.fit(X - self.centre_, y - self.mean_)
        return self

    def predict(self, X):
        return np.ravel(self.model_.predict(X - self.centre_)) + self.mean_


def load(folder, name):
    if name == "eth80":
        with np.load(folder / "eth80" / "gray32.npz") as data:
            X, y = data["images"], data["labels"]
        return X, y, list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))
    with np.load(folder / "tensors" / f"{name}.npz") as data:
        return data["X"], data["y"], list(PredefinedSplit(data["fold"]).split())


def flattened(learner):
    rows = FunctionTransformer(lambda X: X.reshape(len(X), -1).astype(float))
    return make_pipeline(rows, StandardScaler(), learner)


def as_series(X, mode):
    return np.moveaxis(X, mode + 1, -1).reshape(len(X), -1, X.shape[mode + 1]).astype("float32")


def minirocket(mode, *, regress=False):
    if mode is None or not find_spec("aeon"):
        return None
    from aeon.classification.convolution_based import MiniRocketClassifier
    from aeon.regression.convolution_based import MiniRocketRegressor

    learner = (MiniRocketRegressor if regress else MiniRocketClassifier)(random_state=0, n_jobs=-1)
    return make_pipeline(FunctionTransformer(partial(as_series, mode=mode)), learner)


def score(model, X, y, splits):
    if model is None:
        return np.nan
    return np.mean([clone(model).fit(X[a], y[a]).score(X[b], y[b]) for a, b in splits])


def show(name, values, digits):
    cells = ["" if np.isnan(x) else f"{x:.{digits}f}" for x in values]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    options, rows = parser.parse_args(), []
    print("| | ours | flattened SVM | MiniRocket | TensorLy |\n|---|--:|--:|--:|--:|")
    for name, mode in SETS.items():
        data = load(options.folder, name)
        models = TensorClassifier(), flattened(SVC(C=10)), minirocket(mode), None
        rows.append([100 * score(x, *data) for x in models])
        show(name, rows[-1], 1)
    show("mean", np.mean(rows, axis=0), 1)

    X, y, splits = load(options.folder, "covid")
    grid = {"name": list(TENSORLY), "rank": [1, 2, 4]}
    best = GridSearchCV(OfTensorLy("CP_PLSR"), grid, cv=KFold(3, shuffle=True, random_state=0))
    models = TensorRegressor(), flattened(SVR(C=10)), minirocket(1, regress=True), best
    show("covid severity, R²", [score(x, X.astype(float), SEVERITY[y], splits) for x in models], 2)


if __name__ == "__main__":
    main()
