"""Folders of image sets."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tenskern._utils import check_int, needs_extra, printable_errors, progress_bar
from tenskern.datasets._formats._limits import check_memory, check_nesting
from tenskern.datasets._formats._text import natural_key

_IMAGES = frozenset({
    ".avif", ".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm",
    ".tga", ".tif", ".tiff", ".webp",
})  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class ImageSets:
    """Labelled sets of images.

    Attributes
    ----------
    sets
        One (images, height, width) float64 array for each set, or (images, height, width, 3) in
        colour. Integer pixels are scaled to [0, 1].
    labels
        For each set, the name of the top folder that it lies in.
    names
        Each set's folder, relative to the root.

    See Also
    --------
    load_image_sets : Reads them from folders.

    Examples
    --------
    >>> ImageSets([np.ones((5, 8, 6)), np.ones((4, 8, 6))], ["cow", "cup"], ["cow/1", "cup/1"])
    ImageSets(2 sets, 2 classes, 9 images of shape (8, 6))
    """

    sets: list[Any]
    labels: Any
    names: list[str]

    def __len__(self) -> int:
        return len(self.sets)

    def __repr__(self) -> str:
        return (
            f"ImageSets({len(self)} sets, {len(set(self.labels))} classes, "
            f"{sum(map(len, self.sets))} images of shape {self.sets[0].shape[1:]})"
        )


@printable_errors()
def load_image_sets(
    path: str | os.PathLike[str],
    *,
    size: tuple[int, int] | None = None,
    color: bool = False,
    progress: bool = False,
) -> ImageSets:
    """Read every folder of images under `path` as one set. It needs the ``images`` extra.

    The layout is ``path/class/set/images``, or ``path/set/images``, where each set is a class
    of its own. Folders and images are taken in natural order (2 before 10), and every frame of
    a file that holds several is an image. Photographs are turned as their EXIF tag says, and
    transparency is dropped. Hidden files, and files that are not images by their suffix, are
    passed over.

    Parameters
    ----------
    path
        The root folder.
    size
        Resize every image to this (height, width). Without it all must have one size.
    color
        Keep red, green and blue rather than grey.
    progress
        Show a progress bar.

    See Also
    --------
    tenskern.learn.ImageSetSubspaces : A subspace for each set.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from PIL import Image
    >>> with TemporaryDirectory() as root:
    ...     for name in ("cow/1/a.png", "cow/1/b.png", "cup/1/a.png"):
    ...         Path(root, name).parent.mkdir(parents=True, exist_ok=True)
    ...         Image.new("L", (64, 48)).save(Path(root, name))
    ...     load_image_sets(root, size=(6, 8))
    ImageSets(2 sets, 2 classes, 3 images of shape (6, 8))
    """
    if size is not None:
        if np.shape(size) != (2,):
            raise ValueError(f"size must be (height, width), got {size!r}")
        size = (check_int("size's height", size[0]), check_int("size's width", size[1]))
    root = Path(path).expanduser()
    folders = _find_sets(root)
    sets, first = [], None
    count = sum(map(len, folders.values()))
    pixel_bytes = count * (24 if color else 8)
    check_memory(root, pixel_bytes * size[0] * size[1] if size else 0)
    with progress_bar(progress, count, "file") as advance:
        for files in folders.values():
            images = []
            for file in files:
                for image in _read(file, size, color):
                    if first is None:
                        check_memory(root, pixel_bytes * image.shape[0] * image.shape[1])
                    first = first or (file, image.shape[:2])
                    if image.shape[:2] != first[1]:
                        raise ValueError(
                            f"{file} has (height, width) {image.shape[:2]} but {first[0]} has "
                            f"{first[1]}; pass size=(height, width) to resize them all"
                        )
                    images.append(image)
                advance(1)
            sets.append(np.stack(images, dtype=np.float64))
    names = [folder.relative_to(root).as_posix() for folder in folders]
    return ImageSets(sets, np.array([name.partition("/")[0] for name in names]), names)


def _find_sets(root: Path) -> dict[Path, list[Path]]:
    if not root.exists():
        raise FileNotFoundError(f"{root} does not exist; pass the folder that holds the sets")
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is a file; pass a folder, and unpack an archive first")
    folders = _walk(root, ())
    if not folders:
        raise ValueError(f"{root} holds no images; they must end in {', '.join(sorted(_IMAGES))}")
    loose = folders.pop(root, None)  # beside the sets, these are previews and the like
    if not folders and loose:
        raise ValueError(
            f"{root} holds images but no folders of them; each set needs a folder of its own, "
            "so pass the folder above"
        )
    depths = {len(folder.parts): folder for folder in reversed(folders)}
    if len(depths) > 1:
        raise ValueError(
            f"{depths[min(depths)]} and {depths[max(depths)]} both hold images, at different "
            "depths; lay them all out as class/set/images or all as set/images"
        )
    tops = {folder.relative_to(root).parts[0] for folder in folders}
    if len(tops) == 1 and len(folders) > 1:  # the folder that unpacking an archive wraps round
        raise ValueError(
            f"all the sets lie in {root / min(tops)}, which would make them one class; "
            "pass that folder instead"
        )
    return folders


def _walk(folder: Path, above: tuple[Path, ...]) -> dict[Path, list[Path]]:
    check_nesting(folder, len(above))
    real = folder.resolve()
    if real in above:
        raise ValueError(f"{folder} is a link to a folder above it; remove the link")
    shown = (x for x in folder.iterdir() if not x.name.startswith((".", "__MACOSX")))
    entries = sorted(shown, key=lambda x: natural_key(x.name))
    files = [x for x in entries if x.suffix.lower() in _IMAGES and not x.is_dir()]
    found = {folder: files} if files else {}
    for entry in entries:
        if entry.is_dir():
            found |= _walk(entry, (*above, real))
    return found


def _read(file: Path, size: tuple[int, int] | None, color: bool) -> list[Any]:
    with needs_extra("images", "load_image_sets"):
        from PIL import Image, ImageOps, ImageSequence
    try:
        with Image.open(file) as image:
            # A camera's MPO file ends in .jpg, and its further frames are previews.
            frames = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
            return [_pixels(ImageOps.exif_transpose(frame), size, color) for frame in frames]
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} is not a readable image ({error}); mend or remove it") from error


def _pixels(image: Any, size: tuple[int, int] | None, color: bool) -> Any:
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
        planes = [np.asarray(image) / (1 if image.mode == "F" else 65535)] * (3 if color else 1)
    else:
        image = image.convert("RGBA") if image.mode == "P" else image
        planes = [
            np.asarray(plane) / 255 for plane in image.convert("RGB" if color else "L").split()
        ]
    if size is not None and size != planes[0].shape:
        floats = (Image.fromarray(plane.astype(np.float32)) for plane in planes)
        planes = [np.asarray(x.resize(size[::-1], Image.Resampling.BILINEAR)) for x in floats]
    return np.stack(planes, axis=-1) if color else planes[0]
