import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tenskern.datasets import load_image_sets

Image = pytest.importorskip("PIL.Image")

GREY = np.arange(12, dtype="uint8").reshape(3, 4) * 20


def save(root, name, pixels=GREY, mode=None, **options):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def test_sets_of_unequal_size_come_in_natural_order(tmp_path):
    for name, level in [("s10/1.png", 5), ("s2/10.png", 3), ("s2/2.PGM", 2), ("s2/1.bmp", 1)]:
        save(tmp_path, name, np.full((3, 4), level, "uint8"))
    for name in ("README", "s2/Thumbs.db", "s2/._1.png", "__MACOSX/s2/1.png", "preview.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("not an image")
    data = load_image_sets(tmp_path)
    assert data.names == list(data.labels) == ["s2", "s10"]
    assert [(255 * x[:, 0, 0]).round().tolist() for x in data.sets] == [[1, 2, 3], [5]]


def test_the_top_folder_is_the_class(tmp_path):
    for name in ("cow/a/1.png", "cow/b/1.png", "pear/a/1.png"):
        save(tmp_path / "all", name)
    data = load_image_sets(str(tmp_path / "all"))
    assert list(data.labels) == ["cow", "cow", "pear"]
    assert data.names == ["cow/a", "cow/b", "pear/a"]
    with pytest.raises(ValueError, match="pass that folder instead"):
        load_image_sets(tmp_path)


@pytest.mark.parametrize("color", [False, True])
def test_every_way_to_save_a_picture_reads_alike(tmp_path, color):
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        save(tmp_path, f"set/{mode}.png", mode=mode)
    for suffix in ("png", "tif"):
        save(tmp_path, f"set/deep.{suffix}", GREY.astype("uint16") * 257)
    deep = (GREY.astype("uint16") * 257).astype(">u2").tobytes()  # Pillow 10 cannot write these
    (tmp_path / "set/deep.pgm").write_bytes(b"P5\n4 3\n65535\n" + deep)
    save(tmp_path, "set/float.tif", GREY.astype("float32") / 255)
    save(tmp_path, "set/pages.tif", save_all=True, append_images=[Image.fromarray(GREY)])
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path, "set/turned.png", np.rot90(GREY), exif=exif)
    (tmp_path / "set/text.pgm").write_text(f"P2\n# x\n4 3\n255\n{' '.join(map(str, GREY.flat))}\n")
    (images,) = load_image_sets(tmp_path, color=color).sets
    expected = np.stack([GREY] * 3, -1) if color else GREY
    assert_allclose(images, [expected / 255] * 13, atol=1e-7)


def test_sizes_must_agree_or_be_given(tmp_path):
    save(tmp_path, "a/1.png", np.full((4, 6), 51, "uint8"))
    save(tmp_path, "b/1.png", np.full((8, 8), 102, "uint8"))
    with pytest.raises(ValueError, match=r"b.1.png has .*\(8, 8\).*pass size="):
        load_image_sets(tmp_path)
    sets = load_image_sets(tmp_path, size=(2, 3)).sets
    assert_allclose(sets, [np.full((1, 2, 3), level) for level in (0.2, 0.4)], atol=1e-7)
    with pytest.raises(ValueError, match="size must be"):
        load_image_sets(tmp_path, size=32)


@pytest.mark.parametrize("kept", [0, 5, -3])
def test_a_broken_file_is_named(tmp_path, kept):
    path = save(tmp_path, "a/1.pgm")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="1.pgm is not a readable image"):
        load_image_sets(tmp_path)


def test_wrong_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        load_image_sets(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds no images"):
        load_image_sets(tmp_path)
    with pytest.raises(NotADirectoryError, match="is a file"):
        load_image_sets(save(tmp_path, "a/1.png"))
    with pytest.raises(ValueError, match="pass the folder above"):
        load_image_sets(tmp_path / "a")
    save(tmp_path, "b/c/1.png")
    with pytest.raises(ValueError, match="different depths"):
        load_image_sets(tmp_path)


def test_orl_faces(real_data):
    root = real_data("orl_faces")
    data = load_image_sets(root)
    assert data.names == [f"s{i}" for i in range(1, 41)]
    assert np.shape(data.sets) == (40, 10, 112, 92)
    raw = np.frombuffer((root / "s2/10.pgm").read_bytes()[-112 * 92 :], "uint8")
    assert_array_equal(data.sets[1][9].ravel(), raw / 255)


def test_missing_pillow_gives_the_install_command(tmp_path, monkeypatch):
    save(tmp_path, "a/1.png")
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ImportError, match=r"load_image_sets needs PIL.*pip install .*\[images\]"):
        load_image_sets(tmp_path)
