"""Print the manual's figures for ActionClassifier.

    python docs/scripts/classifier_figures.py DATA [accuracy] [unknown] [rare] [timing] [detection]
        [takes] [counts] [live] [people] [parts]

DATA holds the folders florence3d, utkinect and msr_action3d as they were published, and converted
copies of five more sets. Each of those is an archive whose frames are cut by `lengths`:

sbu/sbu.npz          xyz (frames, 2, 15, 3), labels, subjects, folds
nucla/nucla.npz      millimetres (frames, 20, 3), labels, subjects, views
sfinge3d/clips.npz   xyz (frames, 20, 3), labels
sfinge3d/takes.npz   xyz, segments (take, label, first frame, last frame)
rats/rats.npz        xy (frames, 2, 5, 2), spans (take, start, stop, class)
ui_prmd/xyz.npz      xyz (frames, 22, 3), movement, subject, parents
"""

import argparse
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tenskern.cli._benchmarks import BENCHMARKS
from tenskern.datasets import protocol_splits
from tenskern.datasets._benchmarks._utkinect import read_take
from tenskern.learn import ActionClassifier
from tenskern.skeleton import FLORENCE3D, KINECT_V1, Layout, mirror, resample

SMALL = ("msr-action3d", "florence3d", "utkinect")
FINGERS = {"thumb": 3, "index": 4, "middle": 4, "ring": 4, "little": 4}
_HAND = ["palm", *(f"{finger}_{i}" for finger, count in FINGERS.items() for i in range(count))]
HAND = Layout(_HAND, [(0 if x[-1] == "0" else j - 1, j) for j, x in enumerate(_HAND) if j], 0)
RAT = Layout(["top", "body", "tail", "mid_tail", "tail_end"], [(1, 0), (1, 2), (2, 3), (3, 4)], 1)
_LIMBS = (["collar", "shoulder", "elbow", "hand"], ["hip", "knee", "foot", "toes"])
PRMD_JOINTS = ["waist", "spine", "chest", "neck", "head", "head_tip"]
PRMD_JOINTS += [f"{side}_{x}" for limb in _LIMBS for side in ("left", "right") for x in limb]


@dataclass
class Data:
    sequences: list[Any]
    labels: Any
    subjects: Any
    layout: Layout
    splits: list[Any]
    models: dict[bytes, Any] = field(default_factory=dict)

    def fitted(self, train):
        groups = None if self.subjects is None else self.subjects[train]
        return ActionClassifier(self.layout).fit(self.some(train), self.labels[train], groups)

    def split_model(self, train):
        """The model of one of the `splits`, which several figures share."""
        if (key := train.tobytes()) not in self.models:
            self.models[key] = self.fitted(train)
        return self.models[key]

    def some(self, index):
        return [self.sequences[i] for i in index]

    def fifths(self):
        """Five splits, each with another fifth of the classes to leave out or make rare."""
        classes = np.random.default_rng(0).permutation(np.unique(self.labels))
        for i, chosen in enumerate(np.array_split(classes, 5)):
            yield *self.splits[i % len(self.splits)], np.isin(self.labels, chosen)


def cut(archive, key="xyz"):
    return np.split(archive[key].astype(float), np.cumsum(archive["lengths"])[:-1])


@cache
def load(root, name):
    if name in BENCHMARKS:
        x = BENCHMARKS[name].load(root / name.replace("-", "_"), progress=False)
        return Data(x.sequences, x.labels, x.subjects, x.layout, protocol_splits(x))
    x = np.load(root / name / ("clips.npz" if name == "sfinge3d" else f"{name}.npz"))
    if name == "sfinge3d":
        return Data(cut(x), x["labels"], None, HAND, [])
    tested = [x["views"] == 3] if name == "nucla" else [x["folds"] == i for i in set(x["folds"])]
    splits = [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tested]
    if name == "nucla":
        return Data(cut(x, "millimetres"), x["labels"], x["subjects"], KINECT_V1, splits)
    return Data([y.swapaxes(0, 1) for y in cut(x)], x["labels"], x["subjects"], FLORENCE3D, splits)


def shown(x):
    return x[x.any(axis=(1, 2))]


def held(frame, count, rng):
    """A pose that is held, with a centimetre of jitter."""
    return frame + rng.normal(0, 0.01, (count, *frame.shape))


def percent(values):
    return f"{100 * np.mean(values):.1f}"


def flat(name, x):
    """The pixels of a Kinect's camera. SBU's x and y are an image's already."""
    if name == "sbu":
        return x[..., :2]
    x = np.where(x.any(axis=-1, keepdims=True), x, np.nan)
    return x[..., :2] / x[..., 2:] * [525, -525] + [320, 240]


def accuracy(root):
    """Also of mirrored test clips, and of models that are fitted and tested in 2-D."""
    for name in (*SMALL, "sbu", "nucla"):
        data, scores = load(root, name), []
        image = replace(data, sequences=[flat(name, x) for x in data.sequences])
        for train, test in data.splits:
            model, labels = data.split_model(train), data.labels[test]
            scores.append([
                model.score(data.some(test), labels),
                model.score(mirror(data.some(test), data.layout), labels),
                image.fitted(train).score(image.some(test), labels),
            ])  # fmt: skip
        figures = 100 * np.mean(scores, axis=0)
        print(name, "{:.2f}, mirrored {:.2f}, in 2-D {:.2f}".format(*figures), flush=True)


def timing(root):
    """Models of the clips as they are, on test clips with idle ends or another frame rate."""
    rng = np.random.default_rng(0)

    def idle(x):
        before, after = rng.integers(len(x) // 4, len(x) + 1, 2)
        return np.concatenate([held(x[0], before, rng), x, held(x[-1], after, rng)])

    changes = {
        "as they are": lambda x: x,
        "idle ends": idle,
        "half the rate": lambda x: x[::2],
        "twice the rate": lambda x: resample([x], 2 * len(x))[0],
    }
    for name in SMALL:
        data, scores = load(root, name), {change: [] for change in changes}
        for train, test in data.splits[:3]:
            model = data.split_model(train)
            for change, changed in changes.items():
                clips = [changed(shown(x)) for x in data.some(test)]
                scores[change].append(model.score(clips, data.labels[test]))
        print(name, {change: percent(x) for change, x in scores.items()}, flush=True)


def unknown(root):
    rng = np.random.default_rng(0)
    for name in SMALL:
        data, kept, passed, frozen = load(root, name), [], [], []
        for train, test, left_out in data.fifths():
            model = data.fitted(train[~left_out[train]])
            known = model.is_known(data.some(test))
            kept += list(known[~left_out[test]])
            passed += list(known[left_out[test]])
            poses = [rng.choice(shown(x)) for x in data.some(test[::8])]
            frozen += list(model.is_known([held(pose, 30, rng) for pose in poses]))
        rates = map(percent, (kept, passed, frozen))
        print(name, "known {}, unknown {}, motionless {}".format(*rates), flush=True)


def rare(root):
    """Beside the same clips' accuracy when no class is rare."""
    rng = np.random.default_rng(0)
    for name in SMALL:
        data, results, whole = load(root, name), [], {}
        for train, test, few in data.fifths():
            labels = data.labels[train]
            singles = [rng.choice(train[labels == x]) for x in np.unique(labels[few[train]])]
            guesses = data.fitted(np.r_[train[~few[train]], singles]).predict(data.some(test))
            if (key := train.tobytes()) not in whole:
                whole[key] = data.split_model(train).predict(data.some(test))
            truth = data.labels[test]
            results.append([guesses == truth, whole[key] == truth, few[test]])
        right, before, few = np.hstack(results)
        rates = map(percent, (right[few], right[~few], before[~few]))
        print(name, "rare {}, others {} (with every clip {})".format(*rates), flush=True)


def f1_line(model, takes, truths):
    """A hit has a true segment's label and overlaps it, once for each segment."""
    hits = found = 0
    for take, truth in zip(takes, truths, strict=True):
        left = list(truth)
        for x in model.detect(take):
            matches = [y for y in left if y[0] == x.label and y[1] < x.stop and x.start <= y[2]]
            hits, found = hits + bool(matches), found + 1
            left = [y for y in left if y not in matches[:1]]
    total = sum(map(len, truths))
    return (
        f"F1 {2 * hits / (found + total):.3f}: {hits} of {total} hit, {found - hits} false alarms"
    )


def detection(root):
    data, archive = load(root, "sfinge3d"), np.load(root / "sfinge3d" / "takes.npz")
    takes, segments = cut(archive), archive["segments"].tolist()
    truths = [[x[1:] for x in segments if x[0] == i] for i in range(len(takes))]
    model = data.fitted(np.arange(len(data.labels)))
    print("sfinge3d", f1_line(model, takes, truths), f"delay {model.stream().delay}", flush=True)

    data, (takes, truths) = load(root, "utkinect"), utkinect_takes(root, "02468")
    model = data.fitted(np.flatnonzero(data.subjects % 2))
    print("utkinect", f1_line(model, takes, truths), f"delay {model.stream().delay}", flush=True)


def utkinect_takes(root, digits):
    """The takes of the subjects with these last digits, and their (label, first, last frame)."""
    data, takes, truths = load(root, "utkinect"), [], []
    for file in sorted((root / "utkinect").rglob(f"joints_s?[{digits}]_e*.txt")):
        takes.append(take := read_take(file)[1])
        truths.append([])
        for label, clip in zip(data.labels, data.sequences, strict=True):
            for first in np.flatnonzero((take == clip[0]).all(axis=(1, 2)))[:1]:
                truths[-1].append([label, first, first + len(clip) - 1])
    return takes, truths


def takes(root):
    """Models of whole takes. A frame that two of UTKinect's spans share goes to the later one."""
    training, truths = utkinect_takes(root, "13579")
    spans = [
        [(a, b + 1 - any(b == x[1] for x in own), label) for label, a, b in own] for own in truths
    ]
    model = ActionClassifier(KINECT_V1).fit_recordings(training, spans, np.arange(10) // 2)
    print("utkinect", f1_line(model, *utkinect_takes(root, "02468")), flush=True)

    archive = np.load(root / "rats" / "rats.npz")
    rats = [x.swapaxes(0, 1) for x in cut(archive, "xy")]
    spans = [[x[1:] for x in archive["spans"].tolist() if x[0] == i] for i in range(len(rats))]
    for unlabelled in (False, True):
        model = ActionClassifier(RAT).fit_recordings(rats[:16], spans[:16], unlabelled=unlabelled)
        pairs = zip(map(model.label_frames, rats[16:]), spans[16:], strict=True)
        frames = [(labels[a:b], label) for labels, own in pairs for a, b, label in own]
        right = [np.hstack([x == label for x, label in frames if label == i]) for i in range(3)]
        each = [percent(x) for x in right]
        print(f"rats, unlabelled={unlabelled}:", percent(np.hstack(right)), each, flush=True)


def counts(root):
    """Each even subject's ten repetitions of an exercise, joined with and without pauses."""
    archive, rng = np.load(root / "ui_prmd" / "xyz.npz"), np.random.default_rng(0)
    bones = [(parent, i) for i, parent in enumerate(archive["parents"].tolist()) if i]
    data = Data(
        cut(archive), archive["movement"], archive["subject"], Layout(PRMD_JOINTS, bones, 0), []
    )
    model = data.fitted(np.flatnonzero(data.subjects % 2))
    for pauses in (0, 1):
        exact = []
        for label, subject in np.unique([data.labels, data.subjects], axis=1).T:
            if subject % 2 == 0:
                clips = data.some(
                    np.flatnonzero((data.labels == label) & (data.subjects == subject))
                )
                rests = [held(x[-1], pauses * rng.integers(15, 60), rng) for x in clips]
                take = np.concatenate([x for pair in zip(clips, rests, strict=True) for x in pair])
                exact.append(model.count(take) == {label: 10})
        print("with pauses" if pauses else "without pauses", percent(exact), flush=True)


def live(root):
    """`current` at an action's last frame and between actions, and the wait for the segment."""
    data, archive = load(root, "sfinge3d"), np.load(root / "sfinge3d" / "takes.npz")
    model, named, between = data.fitted(np.arange(len(data.labels))), [], []
    for i, take in enumerate(cut(archive)):
        own, stream = archive["segments"][archive["segments"][:, 0] == i], model.stream()
        for t, frame in enumerate(take):
            stream.push(frame)
            named += [getattr(stream.current, "label", None) == x for x in own[own[:, 3] == t, 1]]
            if t % 20 == 0 and not any((own[:, 2] - 5 < t) & (t <= own[:, 3] + 15)):
                between.append(stream.current is not None)
    print("sfinge3d named", percent(named), "between gestures", percent(between), flush=True)

    data, rng = load(root, "msr-action3d"), np.random.default_rng(0)
    (train, test), named, resting, waits = data.splits[0], [], [], []
    model = data.split_model(train)
    for clip, label in zip(map(shown, data.some(test[::4])), data.labels[test[::4]], strict=True):
        stream, found = model.stream(), []
        take = np.concatenate([held(clip[0], 30, rng), clip, held(clip[-1], 60, rng)])
        for after, frame in enumerate(take, 61 - len(take)):
            found += [after for x in stream.push(frame) if x.label == label]
            if after == 0:
                named.append(getattr(stream.current, "label", None) == label)
            elif after in (-len(clip), 20, 40):
                resting.append(stream.current is not None)
        waits += found[:1] or [np.inf for x in stream.close() if x.label == label][:1]
    print("msr-action3d named", percent(named), "at rest", percent(resting), end=" ")
    print(f"found {len(waits)} of {len(named)}, at most {max(waits)} frames late", flush=True)


def people(root):
    """MSR-Action3D's actors beside UTKinect's walkers, and beside each other in any order."""
    data, others, rng = load(root, "msr-action3d"), load(root, "utkinect"), np.random.default_rng(0)
    train, test = data.splits[0]
    joints = [4, 8, 2, 1, 12, 16, 0, 5, 9, 6, 10, 7, 11, 13, 17, 14, 18, 15, 19, 3]
    model, clips = data.split_model(train), [shown(x) for x in data.some(test)]
    walks = [x[:, joints] for x in others.some(np.flatnonzero(others.labels == 1))]
    pairs = [
        np.stack([resample([walks[i % len(walks)]], len(x))[0], x]) for i, x in enumerate(clips)
    ]
    print("with a walker listed first", 100 * model.score(pairs, data.labels[test]), flush=True)

    same = []
    for i, j in rng.permutation(len(clips))[:30].reshape(-1, 2):
        length = 20 + max(len(clips[i]), len(clips[j]))
        tracks = [np.r_[x, held(x[-1], length - len(x), rng)] for x in (clips[i], clips[j])]
        frames = np.stack([tracks[0], tracks[1] + [1.5, 0, 0]], axis=1)
        found = model.detect([frames[0], *map(rng.permutation, frames[1:])])
        for body in range(2):
            alone = [x[:3] for x in model.detect(frames[:, body])]
            same.append([x[:3] for x in found if x.body == body] == alone)
    print("each person's segments are those found alone", percent(same), flush=True)


def parts(root):
    """MSR-Action3D without legs; and the arm that `explain` picks in its one-armed actions."""
    data = load(root, "msr-action3d")
    train, test = data.splits[0]
    model, legs = data.split_model(train), np.arange(20)[:, None] == np.arange(13, 19)
    seated = [np.where(legs.any(axis=1)[:, None], np.nan, shown(x)) for x in data.some(test)]
    print("known", percent(model.is_known(seated)), "right", model.score(seated, data.labels[test]))
    clips, arms = data.some(test[data.labels[test] <= 9][::3]), [[7, 9, 11], [8, 10, 12]]
    moving = [shown(x).var(axis=0)[arms].sum(axis=(1, 2)).argmax() for x in clips]
    picked = [x.joints.argmax() for x in model.explain(clips)]
    print(
        "moving arm",
        percent([j in arms[i] for i, j in zip(moving, picked, strict=True)]),
        len(clips),
    )


def main():
    every = accuracy, unknown, rare, timing, detection, takes, counts, live, people, parts
    sections = {x.__name__: x for x in every}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(sections)} (default: all)")
    options = parser.parse_args()
    for name in options.sections or sections:
        print(f"# {name}")
        sections[name](options.data)


if __name__ == "__main__":
    main()
