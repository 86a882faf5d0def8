"""Tables as pose tools write them: bodies, clips, confidences, and columns that say nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenskern.datasets import read_sequences
from tenskern.skeleton import COCO17, MEDIAPIPE_HAND, MEDIAPIPE_POSE, Layout
from tests.support.skeleton_files import rows_text

LEG = Layout(["hip", "knee"], [(0, 1)], 0)
NAMES = "hip_x,hip_y,knee_x,knee_y"
GAP = [np.nan, np.nan]
A, B, C, D = ([[i, i + 1], [i + 2, i + 3]] for i in (1, 5, 11, 15))
a, b, c, d = "1,2,3,4", "5,6,7,8", "11,12,13,14", "15,16,17,18"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return read_sequences(tmp_path / "a.csv", **options)

    return read


@pytest.mark.parametrize(
    "template",
    [
        "frame,wrist_x,wrist_y,wrist_{}\n2,7,8,0.9\n3,5,6,0.3\n",
        "frame,x0,y0,{}0\n2,7,8,0.9\n3,5,6,0.3\n",
        "frame,kpt_x_0,kpt_y_0,kpt_{}_0\n2,7,8,0.9\n3,5,6,0.3\n",
        "frame,joint,x,y,{}\n2,wrist,7,8,0.9\n3,wrist,5,6,0.3\n",
        "frame,conf,joint,x,y,kp_{}\n2,1,wrist,7,8,0.9\n3,1,wrist,5,6,0.3\n",
        "frame,{},wrist_x,wrist_y\n2,0.9,7,8\n3,0.3,5,6\n",
        "frame;wristX;wristY;wrist {}\n2;7;8;0,9\n3;5;6;0,3\n",
    ],
)
def test_min_confidence_under_any_name(read, template):
    for word in ("conf", "Confidence", "likelihood", "visibility", "score", "v"):
        text = template.format(word)
        assert_array_equal(read(text, min_confidence=0.5).sequences, [[[[7, 8]], [GAP]]])
    assert_array_equal(read(text).sequences, [[[[7, 8]], [[5, 6]]]])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("0,0,300,400\n100,200,310,410", [[GAP, [300, 400]], [[100, 200], [310, 410]]]),
        ("0,0,300,400\n0,0,310,410", [[[0, 0], [300, 400]], [[0, 0], [310, 410]]]),
        ("0,0,-30,400\n10,-20,31,410", [[[0, 0], [-30, 400]], [[10, -20], [31, 410]]]),
    ],
)
def test_the_images_corner_is_missing_but_a_centre_is_not(read, rows, expected):
    assert_array_equal(read(f"{NAMES}\n{rows}").sequences, [expected])


def test_a_confidence_decides_about_the_corner(read):
    text = "wrist_x,wrist_y,wrist_conf\n300,400,0.9\n0,0,0.3\n0,0,0.9\n"
    assert_array_equal(read(text).sequences, [[[[300, 400]], [GAP], [[0, 0]]]])


@pytest.mark.parametrize(
    "text",
    [
        f"time,track_id,{NAMES}\n0,0,{a}\n0,1,{c}\n0.5,0,{b}\n0.5,1,{d}",
        f"Timestamp (ms),ID,{NAMES}\n33,7,{a}\n33,9,{c}\n66,9.0,{d}\n66,7.0,{b}",
        f"time,player,{NAMES}\n9:59,al,{a}\n10:00,al,{b}\n9:59,bo,{c}\n10:00,bo,{d}",
        f"frame_idx,subject,{NAMES}\n0,al,{a}\n0,bo,{c}\n1,al,{b}\n1,bo,{d}",
        f"image,person_idx,{NAMES}\nf10.png,0,{b}\nf10.png,1,{d}\nf9.png,0,{a}\nf9.png,1,{c}",
        f"frame,person,handedness,{NAMES}\n0,0,Left,{a}\n0,0,Right,{c}\n1,0,Left,{b}\n1,0,Right,{d}",
        ",".join(f"person{i}_{x}" for i in (1, 2) for x in NAMES.split(","))
        + f"\n{a},{c}\n{b},{d}",
        f"al,,,,bo,,,\nhip,,knee,,hip,,knee,\n{'x,y,' * 4}\n{a},{c}\n{b},{d}",
        f"al,,,,bo,,,\n{NAMES},{NAMES}\n{a},{c}\n{b},{d}",
        f"Al:hip,,Al:knee,,Bo:hip,,Bo:knee,\n{'X,Y,' * 4}\n{a},{c}\n{b},{d}",
        f"scorer{',me' * 8}\nindividuals{',m1' * 4}{',m2' * 4}\nbodyparts{',hip,hip,knee,knee' * 2}"
        f"\ncoords{',x,y' * 4}\n0,{a},{c}\n1,{b},{d}",
        "frame,person_id,keypoint_id,keypoint_name,x,y,conf\n0,1,1,knee,3,4,1\n0,1,0,hip,1,2,1\n"
        "0,2,1,knee,13,14,1\n0,2,0,hip,11,12,1\n1,1,1,knee,7,8,1\n1,1,0,hip,5,6,1\n"
        "1,2,1,knee,17,18,1\n1,2,0,hip,15,16,1",
    ],
)
def test_two_bodies(read, text):
    assert_array_equal(read(text).sequences, [[[A, B], [C, D]]])


def test_detections_with_running_numbers_are_followed(read):
    text = f"frame,detection_id,{NAMES}\n0,0,{a}\n0,1,{d}\n1,2,{d}\n1,3,{b}\n2,4,{b}"
    assert_array_equal(read(text).sequences, [[[A, B, B], [D, D, [GAP, GAP]]]])


@pytest.mark.parametrize(
    "text",
    [
        f"filename,{NAMES}\nwalk,{a}\nwalk,{b}\nrun,{c}\nrun,{d}",
        f"Video Name,frame,{NAMES}\nwalk,0,{a}\n,1,{b}\nrun,0,{c}\n,1,{d}",
        f"source,time,{NAMES}\nwalk,0,{a}\nrun,0.1,{c}\nwalk,0.2,{b}\nrun,0.3,{d}",
        f"participant,frame,{NAMES}\nwalk,1,{a}\nwalk,2,{b}\nrun,3,{c}\nrun,4,{d}",
        f"path,{NAMES}\nwalk/1.jpg,{a}\nwalk/2.jpg,{b}\nrun/1.jpg,{c}\nrun/2.jpg,{d}",
        f"walk,{a}\nwalk,{b}\nrun,{c}\nrun,{d}",
        f"walk,0,{a}\nwalk,1,{b}\nrun,0,{c}\nrun,1,{d}",
    ],
)
def test_two_clips(read, text):
    found = read(text, layout=LEG)
    assert [name.rpartition("a.csv")[2] for name in found.names] == [":walk", ":run"]
    assert_array_equal(found.sequences, [[A, B], [C, D]])


@pytest.mark.parametrize(
    "text",
    [
        "Frame,LandmarkID,X,Y\n0,0,1,2\n0,1,3,4\n1,0,5,6\n1,1,7,8",
        "time,id,kp_x,kp_y,keypoint\n0,5,1,2,hip\n0,5,3,4,knee\n.1,5,5,6,hip\n.1,5,7,8,knee",
        "frame,name,x,y\n0,Pose.KNEE,3,4\n0,Pose.HIP,1,2\n1,Pose.HIP,5,6\n1,Pose.KNEE,7,8",
        f"1,{a}\n2,{b}",
        f"0.03,{a}\n0.06,{b}",
        f"1033,{a},kick\n1066,{b},kick",
        f"img_1.jpg,{a}\nimg_2.jpg,{b}",
        f"frame,track_id,x1,y1,x2,y2,conf,{NAMES}\n0,4,9,9,9,9,0.8,{a}\n1,4,8,8,8,8,0.7,{b}",
        f"{NAMES},knee_angle,bbox_x,bbox_y\n{a},91.5,1,1\n{b},92.5,2,2",
        f"Here is the table:\n\n```csv\n{NAMES}\n{a}\n{b}\n```\nIt has 2 rows, 4 columns.",
        f"|{NAMES}|\n|---|:-:|---|---|\n|{a}|\n|{b}|".replace(",", " | "),
        f'note,{NAMES}\n"one\n\n# two; three",{a}\n"say ""hi""",{b}',
        f'"hip\nx",hip y,knee x,knee y\n{a}\n{b}',
        f"Take 1\n100\n{NAMES}\n{a}\n{b}\nExported today",
        f"Devices\n1000\nFrame,Sub Frame,Fx\n1,0,3\n\nTrajectories\n100\n,,S:hip,,S:knee,\n"
        f"Frame,Sub Frame,X,Y,X,Y\n,,mm,mm,mm,mm\n1,0,{a}\n2,0,{b}\n\nSegments\n100\n1,0,3",
        f"scorer,me,me.1,me.2,me.3\nbodyparts,hip,hip.1,knee,knee.1\ncoords,x,y,x.1,y.1\n0,{a}\n1,{b}",
        f"name,{NAMES}\n-,-,-,-,-\nx,{a}\nx,\N{FULLWIDTH DIGIT FIVE},6,7,8\nTotal,6,8,10,12",
        f"frame;{NAMES}\n999;{a}\n1.000;{b}".replace(",", ";"),
        f"video,{NAMES}\né,{a}\ne\N{COMBINING ACUTE ACCENT},{b}",
        f"frame,{NAMES}\nframe_10,{b}\nframe_9,{a}",
        f",Name,hip,hip,knee,knee\n,ID,1,1,2,2\nFrame,Time,X,Y,X,Y\n0,0,{a}\n1,0.1,{b}",
        f"image,{NAMES}\nwalk.gif,{a}\nwalk.gif,{b}",
        ",x,x,y,y\njoint,hip,knee,hip,knee\n0,1,3,2,4\n1,5,7,6,8",
    ],
)
def test_one_body(read, text):
    assert_array_equal(read(text, layout=LEG).sequences, [[A, B]])


def test_a_constant_id_does_not_hide_one_that_changes(read):
    (found,) = read(f"frame,track,player,{NAMES}\n0,1,al,{a}\n1,1,bo,{b}").sequences
    assert_array_equal(found, [[A, [GAP, GAP]], [[GAP, GAP], B]])


def test_rows_that_show_nobody(read):
    expected = [[A, [GAP, GAP], B]]
    assert_array_equal(read(f"frame,{NAMES}\n0,{a}\n1\n2,{b}").sequences, expected)
    text = f"frame,person,{NAMES}\n0,al,,,,\n0,bo,{a}\n1,,,,,\n2,bo,{b}"
    assert_array_equal(read(text).sequences, [[3 * [[GAP, GAP]], *expected]])
    text = "frame,joint,x,y\n0,hip,1,2\n0,knee,3,4\n1,,,\n2,hip,5,6\n2,knee,7,8"
    assert_array_equal(read(text).sequences, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"time,{NAMES}\n0,{a}\n0,{c}\n1,{b}", "line 3: time 0 was given on line 2"),
        (f"frame,who,{NAMES}\n0,al,{a}\n0,bo,{c}", "line 3: .*the rows differ in 'who'"),
        (f"track_id,{NAMES}\n0,{a}\n1,{c}\n0,{b}", "several bodies under 'track_id'"),
        (f'note,{NAMES}\n"one,{a}\ntwo,{b}', "line 2: a quotation mark .* never closed"),
        (f'note,{NAMES}\n",{a}\n",{b}\nx,{c}', "line 2: a quotation mark .* whole rows"),
        (f"{NAMES}\n1,2\n{b}", "line 2: expected 4 fields but found 2; is a cell lost"),
        (f"```\n{NAMES}\n{a}\n```\n```\n{b}\n```", "line 5: this Markdown fence"),
        (f"time,{NAMES}\n0,{a}\n#REF!,{b}", "line 3, column 1: '#REF!' is not a number"),
        ("a_x;a_y\n1,5;1.234", "line 2, column 1: '1,5' .* no thousands marks"),
        (f"{a}\n{NAMES}\n{b}", "4 numbers a row and no column names"),
        (f"{NAMES}\n1_0,2,3,4", "line 2, column 1: '1_0'"),
        (f"{NAMES}\n{a}\n\0", "line 3: a zero byte"),
        ("frame,joint,x,y\n0,hip,1,2\n0,,3,4", "line 3, column 2: '' names no joint"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"who,{NAMES}\nal,{a}\nbo,{c}\nal,{b}", "ignored the column 'who'"),
        (f",{NAMES}\n0,{a}\n1,{b}\n0,{c}", "ignored the column 'column 1'"),
        (f"{NAMES},hip_depth\n{a},2.5\n{b},2.6", "ignored the column 'hip_depth'"),
        (f"{NAMES},hip_vel_x,hip_vel_y\n{a},1,2", "ignored the column 'hip vel x'"),
        (f"time,{NAMES}\n0,{a}\n2,{b}\n1,{c}", "line 4: 'time' goes back"),
        (f"clip,{NAMES}\nx,{a}\nx,{b}\nX,{c}", "two clips of 'x' and 'X'"),
        (f"clip,{NAMES}\nx,{a}\nx,{b}\ny,,,,", "left out the clip 'y'"),
    ],
)
def test_doubts_draw_one_warning_for_all_files(tmp_path, text, message):
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text(text)
    with pytest.warns(UserWarning, match=f"{message}.*2 more files") as caught:
        assert read_sequences(tmp_path).sequences[0].shape[1:] == (2, 2)
    assert len(caught) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    for name in ("fuß", "é", "Œil", "hüfte € °"):
        layout = Layout(["x", name], [(0, 1)], 0)
        text = f"{name}_x;{name}_y;x_x;x_y\r\n3;4\N{NO-BREAK SPACE}000,5;1;2"
        assert_array_equal(read(text, encoding, layout=layout).sequences, [[[[1, 2], [3, 4000.5]]]])


@pytest.mark.parametrize(
    ("layout", "joints", "entries"),
    [
        (MEDIAPIPE_POSE, [x.upper() for x in MEDIAPIPE_POSE.names], ["x", "y", "z", "visibility"]),
        (MEDIAPIPE_POSE, range(33), ["x", "y", "z", "visibility"]),
        (MEDIAPIPE_HAND, [f"HandLandmark.{x}" for x in MEDIAPIPE_HAND.names], ["x", "y", "z", "v"]),
        (COCO17, COCO17.names, ["x", "y", "conf"]),
        (COCO17, [f"kp{i}" for i in range(17)], ["x", "y", "conf"]),
    ],
)
def test_mediapipe_and_yolo(read, rng, layout, joints, entries):
    values = rng.uniform(size=(3, len(joints), len(entries)))
    expected = np.where(values[..., -1:] > 0.2, values[..., :-1], np.nan)
    wide = [[f"{j}_{e}" for j in joints for e in entries], *values.reshape(3, -1)]
    long = [[t, j, *values[t, i]] for t in range(3) for i, j in enumerate(joints)]
    for rows in (wide, [["frame", "landmark", *entries], *long]):
        found = read(rows_text(rows, ","), min_confidence=0.2)
        assert found.layout == layout
        assert_array_equal(found.sequences, [expected])
    options = {"layout": layout, "columns": entries, "min_confidence": 0.2}
    assert_array_equal(read(rows_text(wide[1:], ","), **options).sequences, [expected])


def test_a_numbered_joint_without_rows_is_missing(read):
    arm = Layout(["shoulder", "elbow", "wrist"], [(0, 1), (1, 2)], 0)
    found = read("frame,keypoint,x,y\n0,0,1,2\n0,2,3,4", layout=arm)
    assert_array_equal(found.sequences, [[[[1, 2], GAP, [3, 4]]]])


def test_real_files(real_data):
    folder = real_data("pose_files")
    (mice,) = read_sequences(folder / "deeplabcut_two_mice.csv").sequences
    raw = np.loadtxt(folder / "deeplabcut_two_mice.csv", delimiter=",", skiprows=4)
    raw = raw[:, 1:].reshape(97, 2, 14, 3).swapaxes(0, 1)
    assert_array_equal(mice, np.where(raw[..., 2:] > 0, raw[..., :2], np.nan))
    assert np.isnan(mice[..., 0]).sum() == 679
    (markers,) = read_sequences(folder / "vicon_nexus.csv").sequences
    raw = np.genfromtxt(folder / "vicon_nexus.csv", delimiter=",", skip_header=5)
    assert_array_equal(markers, raw[:, 2:].reshape(20, 51, 3))
    (clip,) = read_sequences(folder / "openpose_numbered").sequences
    assert clip.shape[1:] == (12, 25, 2)


@pytest.mark.parametrize(
    "text",
    [
        f'"{NAMES}"\r\n"{a}"\r\n\r\n"{b}"\r\n',
        f'"{NAMES}";;\r\n"{a}";;\r\n;;\r\n"{b}";;\r\n',
        f'"hip_x,""hip_y"",""knee_x"",""knee_y"""\r\n{a}\r\n{b}\r\n',
        f'"Walking, ""slow"", take 2"\r\n{NAMES}\r\n{a}\r\n{b}\r\n',
        '"hip_x;hip_y;knee_x;knee_y"\r\n"1,0;2;3;4"\r\n"5,0;6;7;8"\r\n',
    ],
)
def test_a_table_that_a_spreadsheet_held_in_one_column(read, text):
    assert_array_equal(read(text).sequences, [[A, B]])


@pytest.mark.parametrize("name", ["confidence_score", "Visibility Score", "confLevel"])
def test_a_confidence_of_two_words(read, name):
    wide = f"frame,wrist_x,wrist_y,wrist_{name}\n2,7,8,0.9\n3,5,6,0.3\n"
    long = f"frame,joint,x,y,{name}\n2,wrist,7,8,0.9\n3,wrist,5,6,0.3\n"
    for text in (wide, long):
        assert_array_equal(read(text, min_confidence=0.5).sequences, [[[[7, 8]], [GAP]]])


@pytest.mark.parametrize("cell", ['"(1.0, 2.0)"', '"[[1, 2], [3, 4]]"', "[1.5 2.5]"])
def test_several_numbers_in_a_cell_are_named_as_the_cause(read, cell):
    with pytest.raises(ValueError, match="line 2, column 2: .* holds several numbers"):
        read(f"frame,hip,knee\n0,{cell},{cell}\n1,{cell},{cell}\n")
