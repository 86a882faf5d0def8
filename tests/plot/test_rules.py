"""What holds for every plot."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import tensorly as tl
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from tensorly.tucker_tensor import TuckerTensor

from tenskern import config_context, plot
from tenskern.backend import to_backend
from tenskern.learn import TensorClassifier
from tenskern.skeleton import FLORENCE3D
from tests.support import backends

X = np.random.default_rng(0).normal(size=(4, 15, 3))
Q, K, LABELS = np.linalg.qr(X)[0], X[:, 0] @ X[:, 0].T, np.array([1.0, 0, 1, 0])
MODEL = TensorClassifier(backend="numpy").fit(X[:, 0], LABELS)
PARTS = SimpleNamespace(joints=np.arange(15) / 105, frames=np.arange(4) / 6)


def still(animation, ax):
    animation.to_jshtml()
    return ax


PLOTS = {
    "explanation": lambda put, **kw: plot.explanation(put(X), FLORENCE3D, PARTS, **kw),
    "gram_matrix": lambda put, **kw: plot.gram_matrix(put(K), put(LABELS), **kw),
    "importance": lambda put, **kw: plot.importance(MODEL, put(X[:, 0]), **kw),
    "kernel_embedding": lambda put, **kw: plot.kernel_embedding(put(K), put(LABELS), **kw),
    "spectrum": lambda put, **kw: plot.spectrum(put(X), 0.5, **kw),
    "mode_factors": lambda put, **kw: plot.mode_factors(put(X), 2, **kw),
    "principal_angles": lambda put, **kw: plot.principal_angles(Q[0], list(map(put, Q)), **kw),
    "timeline": lambda put, **kw: plot.timeline(put(np.array([[2.0, 9, 1], [9, 14, 0]])), **kw),
    "uncertainty": lambda put, **kw: plot.uncertainty([put(x**2) for x in X], **kw),
    "skeleton_strip": lambda put, **kw: plot.skeleton_strip(put(X), FLORENCE3D, **kw),
    "skeleton_animation": lambda put, **kw: still(
        plot.skeleton_animation(put(X[:1]), FLORENCE3D, **kw), kw.get("ax") or pyplot.gca()
    ),
}


def pixels(name, put):
    figure = Figure(dpi=20)
    ax, canvas = figure.subplots(), FigureCanvasAgg(figure)
    assert PLOTS[name](put, ax=ax) is ax
    canvas.draw()
    return np.array(canvas.buffer_rgba())


def test_the_list_is_whole():
    assert sorted(PLOTS) == plot.__all__


@pytest.mark.parametrize("name", PLOTS)
def test_any_backends_arrays_give_the_same_picture_under_another_backend(name):
    expected, every = pixels(name, np.asarray), backends.ALL
    for source, active in zip(every, [*every[1:], every[0]], strict=True):

        def put(x, source=source, active=active):
            tl.set_backend(source.name)
            x = to_backend(x, device=source.device)
            tl.set_backend(active.name)
            return x.requires_grad_() if source.name == "pytorch" else x

        try:
            np.testing.assert_array_equal(pixels(name, put), expected)
            assert tl.get_backend() == active.name
        finally:
            tl.set_backend("numpy")


@pytest.mark.parametrize("name", PLOTS)
def test_without_axes_it_makes_one_figure(name):
    pyplot.close("all")
    ax = PLOTS[name](np.asarray)
    assert pyplot.get_fignums() == [ax.figure.number]
    pyplot.close("all")
    with pytest.raises(TypeError, match="one Matplotlib Axes"):
        PLOTS[name](np.asarray, ax=Figure())


@pytest.mark.thorough
def test_without_matplotlib_the_import_gives_the_install_command():
    code = "import sys; sys.modules['matplotlib'] = None; import tenskern.plot"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "[plot]" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("draw", [partial(plot.spectrum, gamma=0.5), plot.mode_factors])
def test_a_decomposition_is_drawn_as_its_tensor(pt, draw):
    factors, figures = [np.eye(4), np.eye(15), Q[0, :3]], [Figure(dpi=20) for _ in range(2)]
    given = TuckerTensor((pt.array(X), pt.arrays(factors))), X @ factors[2].T
    for x, figure in zip(given, figures, strict=True):
        with config_context(compiled=False):
            draw(x, ax=figure.subplots())
        FigureCanvasAgg(figure).draw()
    np.testing.assert_array_equal(*(np.array(x.canvas.buffer_rgba()) for x in figures))
