"""``--figures``: the pictures that a command saves."""

import argparse
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tenskern._arrays import HostArray, LabelsLike
from tenskern._store import atomic_file
from tenskern._utils import needs_extra, printable
from tenskern.cli._output import add_overwrite, check_file
from tenskern.cli._svm import _standardized
from tenskern.datasets import ActionDataset

if TYPE_CHECKING:
    from tenskern.learn import TensorClassifier

_MOST_ITEMS = 2000
_MOST_ACTIONS = 24


def add_figures_option(parser: argparse.ArgumentParser, pictures: str) -> None:
    """Give a command the option."""
    parser.add_argument(
        "--figures",
        type=Path,
        metavar="FOLDER",
        help=f"save PNG files there, of {pictures} (needs the plot extra)",
    )
    add_overwrite(parser, "the pictures if they exist")


class Figures:
    """Saves pictures in a folder, or does nothing without one. It never opens a window."""

    def __init__(self, options: argparse.Namespace, names: Sequence[str]) -> None:
        """Fail now, rather than after the work, if the named pictures cannot be saved."""
        folder, self.overwrite = options.figures, options.overwrite
        self.folder, self.saved = folder, list[str]()
        if folder is None:
            return
        with needs_extra("plot", "--figures"):
            import matplotlib  # noqa: F401
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"--figures takes a folder, but {folder} is a file")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise OSError(f"cannot write in {folder}; give --figures another folder")
        for name in names:
            check_file(folder / f"{name}.png", overwrite=self.overwrite)

    def kernel(
        self, stem: str, title: str, grams: Sequence[Any], labels: LabelsLike, names: Any = None
    ) -> None:
        """The kernel that the SVM makes of `grams`, by class and in two dimensions."""
        if self.folder is None:
            return
        from tenskern import plot
        from tenskern.plot._internal import LITERAL, evenly

        kept = evenly(np.argsort(labels, kind="stable"), _MOST_ITEMS)
        everyone = np.arange(len(kept))
        gram = np.mean([_standardized(x[np.ix_(kept, kept)], everyone) for x in grams], axis=0)
        gram = (gram + gram.T) / 2
        for name, draw in (("gram", plot.gram_matrix), ("embedding", plot.kernel_embedding)):
            with self._figure(f"{stem}-{name}", (8, 6.5)) as figure:
                ax = draw(gram, labels[kept], class_names=names, ax=figure.subplots())
                ax.set_title(title, **LITERAL)

    def importance(self, stem: str, model: "TensorClassifier", X: HostArray) -> None:
        """What a model of tensors relies on."""
        if self.folder is None:
            return
        from tenskern import plot

        with self._figure(f"{stem}-importance", (11, 6)) as figure:
            plot.importance(model, X, ax=figure.subplots())

    def confusion(
        self,
        stem: str,
        title: str,
        truth: LabelsLike,
        guesses: LabelsLike,
        classes: Mapping[int, str],
    ) -> None:
        """What each action was taken for, in counts."""
        if self.folder is None:
            return
        from sklearn.metrics import ConfusionMatrixDisplay

        from tenskern.plot._internal import LITERAL

        labels = np.union1d(truth, guesses)
        side = min(4 + 0.25 * len(labels), 20)
        with self._figure(f"{stem}-confusion", (side, side)) as figure:
            display = ConfusionMatrixDisplay.from_predictions(
                truth,
                guesses,
                labels=labels,
                include_values=len(labels) <= _MOST_ACTIONS,
                xticks_rotation="vertical",
                cmap="Blues",
                colorbar=False,
                ax=figure.subplots(),
            )
            names = [classes[label] for label in labels]
            for axis in (display.ax_.xaxis, display.ax_.yaxis):
                axis.set_ticklabels(names, **LITERAL)
            display.ax_.set_title(title, **LITERAL)
            for text in display.ax_.texts:
                text.set_visible(text.get_text() != "0")

    def skeletons(self, stem: str, data: ActionDataset) -> None:
        """The first sequence of each action."""
        if self.folder is None:
            return
        from tenskern import plot
        from tenskern.plot._internal import LITERAL, evenly

        firsts = evenly(np.unique(data.labels, return_index=True)[1], _MOST_ACTIONS)
        rows = math.ceil(len(firsts) / 2)
        with self._figure(f"{stem}-skeletons", (12, 2.1 * rows)) as figure:
            figure.get_layout_engine().set(wspace=0.06, hspace=0.08)
            for place, i in enumerate(firsts, 1):
                ax = figure.add_subplot(rows, 2, place)
                plot.skeleton_strip(data.sequences[i], data.layout, ax=ax)
                ax.set_title(data.class_names[data.labels[i]], **LITERAL)
                ax.set_xlabel("")
            figure.supxlabel("frame", fontsize="medium")

    def report(self) -> None:
        """Name the files on standard error, which leaves a command's results as they were."""
        if self.saved:
            sys.stdout.flush()
            print(f"saved in {printable(self.folder)}: {', '.join(self.saved)}", file=sys.stderr)

    @contextmanager
    def _figure(self, name: str, size: tuple[float, float]) -> Iterator[Any]:
        from matplotlib.figure import Figure

        assert self.folder is not None
        figure = Figure(size, layout="constrained")
        yield figure
        check_file(file := self.folder / f"{name}.png", overwrite=self.overwrite)
        with atomic_file(file) as stream:
            figure.savefig(stream, format="png", dpi=120, bbox_inches="tight")
        self.saved.append(f"{name}.png")
