"""SCK+, DCK and DCK+ as literal loops. They share no code with the library."""

from itertools import combinations_with_replacement, product

import numpy as np

from tests.support.oracles import outer, pack, pivot_map, spread, tepn


def sck_plus_rows(
    frames, lengths=range(6, 25, 2), stride=1, counts=(5, 5, 3), widths=(0.5,) * 3, weights=None
):
    """For each frame of each window: its index in the sequence, and its time features."""
    windows = []
    for length, size in zip(lengths, spread(len(lengths)), strict=True):
        if starts := range(0, frames - length + 1, stride):
            windows += [
                (length, s, x, size) for s, x in zip(starts, spread(len(starts)), strict=True)
            ]
    rows = [
        (start + offset, within, where, size)
        for length, start, where, size in windows or [(frames, 0, 0.5, 0.0)]
        for offset, within in enumerate(spread(length))
    ]
    index, *positions = np.array(rows).T
    parts = zip(positions, counts, widths, weights or (1 / 6,) * 3, strict=True)
    return index.astype(int), np.hstack([b**0.5 * pivot_map(x, z, s, 0) for x, z, s, b in parts])


def window_moment(features, order=3, **windows):
    """The moment of [features of the frame; time features] over all frames of all windows."""
    index, time = sck_plus_rows(len(features), **windows)
    rows = np.hstack([features[index], time])
    powers = np.ones((len(rows), 1))
    for _ in range(order - 1):
        powers = (powers[:, :, None] * rows[:, None]).reshape(len(rows), -1)
    return (powers.T @ rows).reshape((rows.shape[1],) * order) / len(rows)


def joint_features(sequence, n_pivots=5, weight=0.5):
    features = weight**0.5 * pivot_map(sequence, n_pivots, 0.6)
    return features.reshape(*sequence.shape[:2], -1).swapaxes(0, 1)


def sck_plus(sequence):
    return np.concatenate([pack(tepn(window_moment(x), 0.36)) for x in joint_features(sequence)])


def frame_pairs(frames, lag_bandwidth=0.25, past_only=False):
    """(s, u, time of s, time of u, weight)."""
    t = spread(frames)
    pairs = [
        (s, u) for s, u in product(range(frames), repeat=2) if (s > u if past_only else s != u)
    ]
    weights = [np.exp(-((t[s] - t[u]) ** 2) / (2 * lag_bandwidth**2)) for s, u in pairs]
    total = sum(weights)
    return [(s, u, t[s], t[u], w / total) for (s, u), w in zip(pairs, weights, strict=True)]


def pair_tensor(a, b, velocity=False, bandwidth=0.3, **lags):
    x = np.zeros((5 * a.shape[1], 6, 6))
    for s, u, time_s, time_u, weight in frame_pairs(len(a), **lags):
        move = (a[s] - b[u]) / (max(1, abs(s - u)) if velocity else 1)
        times = pivot_map([time_s, time_u], 6, 0.3, 0)
        x += weight * outer(pivot_map(move, 5, bandwidth).ravel(), *times)
    return x


def over_joint_pairs(sequence, tensor, gamma, function="power"):
    blocks = []
    for i, k in combinations_with_replacement(range(sequence.shape[1]), 2):
        x = tepn(tensor(sequence[:, i], sequence[:, k]), gamma, function, floor=2e-15)
        if i == k:
            x = np.stack([x[:, p, q] for p in range(6) for q in range(p)], axis=1)
        blocks.append(np.sqrt(2) * x.ravel())
    return np.concatenate(blocks)


def dck(sequence, gamma=0.85, function="power", **options):
    return over_joint_pairs(sequence, lambda a, b: pair_tensor(a, b, **options), gamma, function)


def dck_plus(sequence, window_length=4, stride=1, gamma=0.85, **options):
    length = min(window_length, len(sequence))
    starts = range(0, len(sequence) - length + 1, stride)

    def tensor(a, b):
        terms = [
            outer(pair_tensor(a[s : s + length], b[s : s + length], True, **options), start)
            for s, start in zip(starts, pivot_map(spread(len(starts)), 4, 0.3, 0), strict=True)
        ]
        return np.mean(terms, axis=0)

    return over_joint_pairs(sequence, tensor, gamma)
