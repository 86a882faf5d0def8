"""Saves a classifier in the current version: ``python -m tests.formats.write_action_model``.

Beside the model lie some input and what each method gave for it. Existing files are left alone,
since they stand for what users have on disk.
"""

from pathlib import Path

import numpy as np

from tenskern._store import VERSIONS
from tenskern.learn import ActionClassifier
from tenskern.skeleton import Layout

FOLDER = Path(__file__).parent / "action_models"
METHODS = ("decision_function", "predict_proba", "familiarity")


def main():
    if (file := FOLDER / f"v{VERSIONS['model file']}.model").exists():
        return
    rng = np.random.default_rng(0)
    layout = Layout(["neck", "left_shoulder", "right_shoulder"], [(0, 1), (0, 2)], 0)
    pose = np.array([[0, 0, 0], [-0.5, -0.1, 0], [0.5, -0.1, 0]])
    pairs = pose + 0.1 * rng.normal(size=(4, 2, 12, 3, 3)).cumsum(axis=2)
    model = ActionClassifier(layout).fit(pairs, ["wave", "bow"] * 2)
    X = pairs + 0.02 * rng.normal(size=pairs.shape)
    FOLDER.mkdir(exist_ok=True)
    model.save(file)
    np.savez(file.with_suffix(".npz"), X=X, **{x: getattr(model, x)(X) for x in METHODS})
    print(f"wrote {file}")


if __name__ == "__main__":
    main()
