"""Small generated sets for `ActionClassifier`: upper bodies, hands, and pairs of people."""

import numpy as np

from tenskern.datasets import make_actions
from tenskern.skeleton import Layout

# The upper body alone keeps these tests quick.
UPPER = Layout(
    ["neck", "left_shoulder", "right_shoulder", "left_wrist", "right_wrist", "pelvis"],
    [(5, 0), (0, 1), (0, 2), (1, 3), (2, 4)],
    5,
)
ANIMAL = Layout(["head", "body", "tail"], [(1, 0), (1, 2)], 1)
ACTIONS = ("raise arm", "punch", "raise both arms", "bow")


def people(seed, count, actions=ACTIONS, frames=(12, 80)):
    data = make_actions(n_subjects=count, n_repeats=1, frames=frames, noise=0.01, seed=seed)
    names = np.array([data.class_names[label] for label in data.labels])
    kept = np.flatnonzero(np.isin(names, actions))
    return (
        [data.sequences[i][:, [2, 0, 1, 9, 10, 6]] for i in kept],
        names[kept],
        data.subjects[kept],
    )


def gestures(rng, count):
    """Right hands in MediaPipe's order, palm down, that bend a finger or swipe forwards."""
    X, y = [], ["bend index", "bend pinky", "swipe"] * count
    for label in y:
        time = np.sin(np.linspace(0, np.pi, rng.integers(15, 30)))
        hand = np.zeros((len(time), 21, 3))
        for finger, name in enumerate(["thumb", "index", "middle", "ring", "pinky"]):
            bend = 0.2 + 0.9 * time * (label == f"bend {name}")
            point = np.array([0.02 * finger - 0.05, 0, 0.08 if finger else 0.02])
            for joint in range(4):
                hand[:, 1 + 4 * finger + joint] = point
                angle = bend * (joint + 1)
                point = point + 0.025 * np.c_[0 * angle, -np.sin(angle), np.cos(angle)]
        hand[..., 2] += 0.2 * time[:, None] * (label == "swipe")
        X.append(1 + hand + rng.normal(0, 0.001, hand.shape))
    return X, y


def meetings(seed, count):
    """Pairs whose own motions are the same in both classes: only the gap between them differs."""
    X, y = [], []
    for x in people(seed, count, ["punch"], (12, 20))[0]:
        for label, gap in (("near", 0.7), ("far", 2.0)):
            X.append(np.stack([x, x[:1] + np.array([gap, 0, 0]) + 0.3 * (x - x[:1])]))
            y.append(label)
    return X, y


def take_of(clips, pause=25):
    """The clips one after another, with nobody in between; and each one's (start, stop)."""
    gap = np.full((pause, *clips[0].shape[1:]), np.nan)
    stops = np.cumsum([pause + len(x) for x in clips])
    spans = [(stop - len(x), stop) for x, stop in zip(clips, stops.tolist(), strict=True)]
    return np.concatenate([part for x in clips for part in (gap, x)]), spans


def marked_take(seed):
    """One person's actions with rests between them; and each one's (start, stop, label)."""
    clips, labels, _ = people(seed, 1, frames=(22, 30))
    rng, parts, spans = np.random.default_rng(seed), [], []
    for i in rng.permutation(len(clips)):
        parts.append(clips[i][0] + rng.normal(0, 0.01, (25, 6, 3)))
        start = sum(map(len, parts))
        parts.append(clips[i])
        spans.append((start, start + len(clips[i]), str(labels[i])))
    return np.concatenate(parts), spans


def animals(seed):
    """Two wandering animals that stay near or apart, for long or short; and those spans."""
    rng = np.random.default_rng(seed)
    lengths, labels = [20, 200, 180, 20, 30, 25], ["near", "apart"] * 3
    stops = np.cumsum(lengths).tolist()
    gaps = np.convolve(np.repeat([40, 150] * 3, lengths), np.ones(5) / 5, "same").clip(40)
    first = 500 + rng.normal(0, 1, (stops[-1], 1, 2)).cumsum(axis=0) + [[15, 0], [0, 0], [-15, 0]]
    take = np.stack([first, first + gaps[:, None, None] * [0, 1]])
    spans = [(stop - n, stop, x) for stop, n, x in zip(stops, lengths, labels, strict=True)]
    return take + rng.normal(0, 0.5, take.shape), spans
