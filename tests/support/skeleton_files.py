"""Generated skeleton files in each format, and the ways in which people save them again."""

import json

import numpy as np

UTKINECT_ACTIONS = [
    "walk",
    "sitDown",
    "standUp",
    "pickUp",
    "carry",
    "throw",
    "push",
    "pull",
    "waveHands",
    "clapHands",
]

RESAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "title": lambda text: ("Exported skeletons\n\n" + text).encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "commas": lambda text: text.replace(" ", ",").encode(),
    "semicolons": lambda text: text.replace(" ", ";").replace("\n", ";\n").encode(),
}


def rows_text(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def ntu_text(frames):
    """`frames` lists, for each frame, the (id, (25, 3) joints) of its bodies."""
    rows = [[len(frames)]]
    for bodies in frames:
        rows.append([len(bodies)])
        for body, joints in bodies:
            rows += [[body, 0, 1, 1, 1, 1, 0, 0.02, -0.1, 2], [len(joints)]]
            rows += [
                [*joint, 277.4, 191.8, 1036.2, 519.1, -0.2, 0.05, 0.9, -0.1, 2] for joint in joints
            ]
    return rows_text(rows).replace("nan", "NaN")


def write_utkinect(folder, rng, takes=("s01_e01", "s02_e01")):
    """Action k spans frames 10 k + 10 to 10 k + 16 of the even frames. Returns each take's rows."""
    folder.mkdir(parents=True, exist_ok=True)
    tables, labels = {}, []
    for take in takes:
        tables[take] = np.c_[np.arange(2, 120, 2), rng.uniform(-1, 1, (59, 60)).round(4)]
        (folder / f"joints_{take}.txt").write_text(rows_text(tables[take]))
        labels += [[take]]
        labels += [[f"{a}:", 10 * k + 10, 10 * k + 16] for k, a in enumerate(UTKINECT_ACTIONS)]
    (folder / "actionLabel.txt").write_text(rows_text(labels))
    return tables


def florence_rows(rng, videos=((1, 1, 1), (2, 1, 9), (3, 10, 4))):
    """Four frames for each (video, actor, class), in millimetres."""
    return np.c_[np.repeat(videos, 4, axis=0), rng.uniform(-900, 3000, (4 * len(videos), 45))]


def write_openpose(folder, frames, clip="clip", key="pose_keypoints_2d"):
    """`frames` maps frame numbers to their people's (joints, 3) of x, y and confidence."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, people in frames.items():
        content = {"version": 1.3, "people": [{key: x.ravel().tolist()} for x in people]}
        (folder / f"{clip}_{number:012}_keypoints.json").write_text(json.dumps(content))


def kinetics_text(frames, label="juggling", index=7):
    """`frames` is as for `write_openpose`."""
    data = [
        {
            "frame_index": number,
            "skeleton": [
                {"pose": x[:, :2].ravel().tolist(), "score": x[:, 2].tolist()} for x in people
            ],
        }
        for number, people in frames.items()
    ]
    return json.dumps({"data": data, "label": label, "label_index": index})


def pyskl_content(rng):
    """Three clips of two bodies and two frames, named as NTU's. The second is for validation."""
    names = [f"S001C001P00{i}R001A00{i}" for i in (1, 2, 3)]
    annotations = [
        {
            "frame_dir": name,
            "label": label,
            "total_frames": 2,
            "img_shape": (1080, 1920),
            "keypoint": rng.uniform(100, 900, (2, 2, 17, 2)).astype(np.float16),
            "keypoint_score": rng.uniform(0.1, 1, (2, 2, 17)).astype(np.float16),
        }
        for label, name in enumerate(names)
    ]
    return {"split": {"xsub_train": names[::2], "xsub_val": names[1:2]}, "annotations": annotations}
