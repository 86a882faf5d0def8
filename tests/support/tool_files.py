"""Files laid out as pose tools write them. Poses are (bodies, frames, joints, x y confidence)."""

import csv
import json
import pickle
import warnings

import numpy as np
import pytest

NODES = ["nose", "tail"]


def deeplabcut_labels(poses):
    bodies = [(f"mouse{i}",) for i in range(len(poses))] if len(poses) > 1 else [()]
    return [("DLC", *x, n, c) for x in bodies for n in NODES for c in ("x", "y", "likelihood")]


def side_by_side(poses):
    return poses.swapaxes(0, 1).reshape(poses.shape[1], -1)


def write_deeplabcut(file, poses, first=0, labels=None):
    """As ``DataFrame.to_hdf(format="table")``: the labels are pickled into attributes."""
    labels, values = labels or deeplabcut_labels(poses), side_by_side(poses)
    rows = np.zeros(len(values), [("index", "i8"), ("values_block_0", "f8", values.shape[1:])])
    rows["index"], rows["values_block_0"] = first + np.arange(len(values)), values
    with pytest.importorskip("h5py").File(file, "w") as root:
        table = root.create_dataset("df_with_missing/table", data=rows)
        table.attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(labels, 0))
        table.parent.attrs["pandas_type"] = np.bytes_("frame_table")
        table.parent.attrs["non_index_axes"] = np.bytes_(pickle.dumps([(1, labels)], 0))
        table.parent.attrs["values_cols"] = np.bytes_(pickle.dumps(["values_block_0"], 0))


def write_fixed_frame(file, poses):
    """As ``DataFrame.to_hdf`` by default: each level of labels is its names, and codes for them."""
    with pytest.importorskip("h5py").File(file, "w") as root:
        group = root.create_group("tracks")
        group.attrs["pandas_type"] = np.bytes_("frame")
        group["axis1"], group["block0_values"] = np.arange(poses.shape[1]), side_by_side(poses)
        for i, level in enumerate(zip(*deeplabcut_labels(poses), strict=True)):
            names, codes = np.unique(np.array(level, "S"), return_inverse=True)
            for axis in ("axis0", "block0_items"):
                group[f"{axis}_level{i}"], group[f"{axis}_label{i}"] = names, codes.astype("i1")


def write_sleap(file, poses, *, frames_first=False):
    """SLEAP's analysis file, or sleap-io's "standard" order, which names its axes."""
    order = (1, 0, 2, 3) if frames_first else (0, 3, 2, 1)
    with pytest.importorskip("h5py").File(file, "w") as root:
        root.create_dataset("tracks", data=poses[..., :2].transpose(order), compression="gzip")
        root["point_scores"] = poses[..., 2].transpose([x for x in order if x < 3])
        root["node_names"] = np.array(NODES, "S")
        if frames_first:
            root["tracks"].attrs["dims"] = json.dumps(["frame", "track", "node", "xy"])
            root["point_scores"].attrs["dims"] = json.dumps(["frame", "track", "node"])


def write_matlab73(file, **arrays):
    """HDF5 after a block of 512 bytes, with each array's axes reversed."""
    with pytest.importorskip("h5py").File(file, "w", userblock_size=512) as root:
        for name, array in arrays.items():
            root[name] = np.atleast_2d(array).T
            root[name].attrs["MATLAB_class"] = np.bytes_("double")
    with open(file, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(124) + b"\0\2IM")


def write_workbook(file, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)


def write_c3d(file, markers, labels, rate=100.0):
    """(frames, markers, 3), with a residual of -1 for each NaN."""
    writer = pytest.importorskip("c3d").Writer(point_rate=rate)
    for frame in markers:
        points = np.c_[np.nan_to_num(frame), -1.0 * np.isnan(frame[:, :2])].astype(np.float32)
        writer.add_frames([(points, np.zeros((0, 0)))])
    writer.set_point_labels(labels)
    with open(file, "wb") as stream, warnings.catch_warnings(action="ignore"):
        writer.write(stream)


def trc_text(markers, labels, rate=60):
    count = len(markers)
    rows = [
        ["PathFileType", 4, "(X/Y/Z)", "walk.trc"],
        [
            "DataRate",
            "CameraRate",
            "NumFrames",
            "NumMarkers",
            "Units",
            "OrigDataRate",
            "OrigDataStartFrame",
        ],
        [rate, rate, count, len(labels), "mm", rate, 1],
        ["Frame#", "Time", *(x for label in labels for x in (label, "", ""))],
        ["", "", *(f"{axis}{i + 1}" for i in range(len(labels)) for axis in "XYZ")],
        [],
        *([t + 1, f"{t / rate:.3f}", *x.ravel(), ""] for t, x in enumerate(markers)),
    ]
    return "".join("\t".join(map(str, row)).replace("nan", "") + "\n" for row in rows)


def ultralytics_summary(people, *, tracked=False):
    """One frame's ``Results.summary()``, which ``to_json`` and ``to_csv`` write."""
    return [
        {"name": "person", "class": 0, "confidence": 0.9}
        | {"box": {"x1": 0.1, "y1": 0.1, "x2": 0.9, "y2": 0.9}}
        | ({"track_id": i + 1} if tracked else {})
        | {"keypoints": dict(zip(("x", "y", "visible"), x.T.tolist(), strict=True))}
        for i, x in enumerate(people)
    ]


def write_ultralytics(file, people, *, tracked=False):
    """One frame. ``save_txt`` appends, and writes nothing where there is nobody."""
    summary = ultralytics_summary(people, tracked=tracked)
    if file.suffix == ".json":
        file.write_text(json.dumps(summary))
    elif file.suffix == ".csv":
        with file.open("w", newline="") as stream:
            csv.writer(stream).writerows([*summary[:1], *(x.values() for x in summary)])
    else:
        for i, x in enumerate(people):
            line = [0, 0.5, 0.5, 0.8, 0.8, *x.ravel(), *[0.9, i + 1] * tracked]
            with file.open("a") as stream:
                stream.write(" ".join(f"{number:g}" for number in line) + "\n")
