import re

import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from tenskern.backend import TooLargeError
from tenskern.cli import _svm, main
from tenskern.datasets import load_florence3d, make_actions, protocol_splits
from tenskern.learn import DCK, SCK, make_fusion
from tests.support.skeleton_files import ntu_text, rows_text, write_utkinect

TO_FLORENCE = [19, 2, 3, 0, 7, 9, 1, 8, 10, 4, 13, 15, 5, 14, 16]


@pytest.fixture(scope="module")
def florence(tmp_path_factory):
    """Two actions of ten subjects, noisy enough that some are mistaken."""
    data, rows = make_actions(n_repeats=1, frames=(6, 9), noise=0.25), []
    for video, i in enumerate(np.flatnonzero(np.isin(data.labels, (3, 4))), 1):
        for pose in data.sequences[i][:, TO_FLORENCE]:
            rows.append([video, data.subjects[i], data.labels[i], *1000 * pose.ravel()])
    folder = tmp_path_factory.mktemp("florence")
    (folder / "Florence_dataset_WorldCoordinates.txt").write_text(rows_text(rows))
    return folder


def evaluate(capsys, *arguments):
    """The accuracy in percent, and all that was printed."""
    assert main(["evaluate", *map(str, arguments), "--no-progress"]) == 0
    captured = capsys.readouterr()
    return float(re.search(r"accuracy: ([\d.]+)%", captured.out)[1]), captured.out + captured.err


def test_fusion_scores_what_the_transformers_do(florence, capsys):
    accuracy, printed = evaluate(capsys, "florence3d", florence, "--descriptor", "sck,dck")
    data = load_florence3d(florence)
    fusion = make_fusion(SCK(data.layout, align="frame"), DCK(data.layout, scale=None))
    model = make_pipeline(fusion, OneVsRestClassifier(SVC(kernel="linear", C=100)))
    X, y = np.fromiter(data.sequences, object), data.labels
    scores = [model.fit(X[a], y[a]).score(X[b], y[b]) for a, b in protocol_splits(data)]
    assert accuracy == round(100 * np.mean(scores), 2) < 100
    assert "SCK with DCK" in printed
    assert "mean of 10 splits" in printed
    assert "found 20 of the protocol's 215" in printed


def test_whitening_flags_reach_sck_alone(florence, capsys, monkeypatch):
    def spy(name):
        def descriptor(sequences, progress, joints=None, **options):
            seen[name] = options
            return np.array([x[0, 0] for x in sequences])

        monkeypatch.setitem(_svm.DESCRIPTORS, name, descriptor)

    seen, start = {}, ["florence3d", str(florence), "--protocol", "odd-even"]
    spy("sck")
    spy("dck")
    flags = "--method", "whiten", "--ridge", "0.01", "--centre"
    evaluate(capsys, *start, "--descriptor", "sck,dck", *flags)
    assert seen == {"sck": {"method": "whiten", "ridge": 0.01, "centre": True}, "dck": {}}
    for wrong in (["--centre"], ["--descriptor", "dck", *flags]):
        assert main(["evaluate", *start, *wrong]) == 1


@pytest.mark.parametrize(
    ("flags", "title"),
    [
        (["--descriptor", "sck+", "--method", "whiten"], "SCK+ and a linear SVM, method whiten"),
        (["--descriptor", "DCK_plus"], "DCK+ and"),
        (["--classifier", "action"], "ActionClassifier"),
    ],
)
def test_each_method_on_another_protocol(florence, capsys, flags, title):
    _, printed = evaluate(capsys, "florence3d", florence, "--protocol", "odd-even", *flags)
    assert title in printed
    assert re.search(r"trained on 10 sequences; \d+ of 10 right", printed)


def test_utkinect(tmp_path, rng, capsys):
    write_utkinect(tmp_path, rng)
    _, printed = evaluate(capsys, "utkinect", tmp_path, "--protocol", "leave-one-subject-out")
    assert "mean of 2 splits" in printed


@pytest.mark.parametrize(
    "flags", [[], ["--classifier", "action", "--protocol", "ntu60-cross-view"]]
)
def test_ntu_with_two_bodies(tmp_path, rng, capsys, flags):
    moves = {action: rng.normal(0, 0.3, (4, 25, 3)) + 2 for action in (1, 2, 61)}
    for camera, performer in ((2, 1), (1, 3)):
        for action, poses in moves.items():
            frames = [[(7, pose), (9, poses[0] + 1)] for pose in poses]
            name = f"S001C{camera:03}P{performer:03}R001A{action:03}.skeleton"
            (tmp_path / name).write_text(ntu_text(frames))
    accuracy, printed = evaluate(capsys, "ntu", tmp_path, *flags)
    assert accuracy == 100
    assert "2 of 2 right" in printed
    assert "not comparable" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--protocol", "action-sets"], "ten-splits, odd-even"),
        (["--classifier", "action", "--descriptor", "sck"], "leave --descriptor out"),
    ],
)
def test_bad_flags_are_refused_before_reading(capsys, flags, message):
    assert main(["evaluate", "florence3d", "no-such-folder", *flags]) == 1
    assert message in capsys.readouterr().err


def test_an_unknown_descriptor_lists_the_known(capsys):
    with pytest.raises(SystemExit):
        main(["evaluate", "florence3d", ".", "--descriptor", "sck+dck"])
    assert "several with commas" in capsys.readouterr().err


def test_an_svm_too_large_for_memory_points_to_the_classifier():
    with pytest.raises(TooLargeError, match="--classifier action"):
        _svm._ensure_room(10**7)
