"""The table that --labels names."""

import pytest

from tenskern.cli._train_labels import label_rows, listed_labels
from tests.support.tool_files import write_workbook


@pytest.fixture
def labels(tmp_path):
    def labels(text, files=("walk/take3.npy", "run/take4.npy"), **options):
        for file in files:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).touch()
        (tmp_path / "labels.csv").write_text(text)
        names = [str(tmp_path / file) for file in files]
        found = listed_labels(tmp_path / "labels.csv", names, **options)
        return [found[name] for name in names]

    return labels


@pytest.mark.parametrize(
    "text",
    [
        "path,participant_id,sequence_id,sign\nwalk/take3.npy,7,1,a\nrun/take4.npy,8,2,b",
        "File Name;Subject ID;Class Name\ntake3.mp4;7;a\ntake4.MOV;8;b",
        "video,signer,word\nvideos/take3.mp4,7,a\nC:\\videos\\take4.mp4,8,b",
        "name,file,actor,action\nAnn,take3,7,a\nBob,take4,8,b",
    ],
)
def test_usual_headings_and_the_videos_names(labels, text):
    assert labels(text) == [("a", 7), ("b", 8)]


def test_names_that_pose_tools_derive_from_the_videos(labels):
    files = ["x/m1DLC_resnet50_shuffle1_1000.h5", "x/m2.mp4.csv", "x/m3.analysis.h5"]
    found = labels("video,label\nm1.avi,a\nm2.mp4,b\nm3.mp4,c", files)
    assert [label for label, _ in found] == ["a", "b", "c"]


def test_a_row_for_another_folders_file_does_not_replace_the_files_own(labels):
    with pytest.warns(UserWarning, match="'test/take3.npy' on line 2"):
        found = labels("name,label\ntest/take3.npy,x\nwalk/take3.npy,a\ntake4,b")
    assert found == [("a", None), ("b", None)]


def test_a_target_among_several_columns(labels):
    text = "name,age,score\ntake3,31,0.5\ntake4,45,2"
    assert labels(text, target="Score") == [("0.5", None), ("2", None)]
    with pytest.raises(ValueError, match="head the one to predict 'label'"):
        labels(text)
    assert labels(text.replace("age", "label")) == [("31", None), ("45", None)]


def test_several_rows_for_a_recording(tmp_path):
    (tmp_path / "spans.csv").write_text("name,Start,label\na,0,sit\na,40,bow")
    rows = label_rows(tmp_path / "spans.csv", ["a"])["a"]
    assert [(x.line, x.label, x.cells["start"]) for x in rows] == [
        (2, "sit", "0"),
        (3, "bow", "40"),
    ]


def test_labels_in_a_workbook(tmp_path):
    write_workbook(tmp_path / "a.xlsx", takes=[["Video", "Class"], ["a.mp4", "sit, then bow"]])
    assert listed_labels(tmp_path / "a.xlsx", ["a"]) == {"a": ("sit, then bow", None)}
