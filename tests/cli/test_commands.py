import re
import subprocess
import sys

import numpy as np
import pytest
import tensorly as tl

from tenskern._utils._extras import needs_extra
from tenskern.cli import _demo, main
from tenskern.datasets import make_actions


def accuracies(text):
    return [float(x) for x in re.findall(r"accuracy:? +([\d.]+)%", text)]


def switches(backend):
    tl.set_backend("numpy")
    return ["--backend", backend.name, "--device", backend.device]


@pytest.mark.thorough
def test_demo(be, capsys):
    assert main(["demo", *switches(be)]) == 0
    assert tl.get_backend() == "numpy"
    tl.set_backend(be.name)
    printed = capsys.readouterr().out
    assert f"{be.name} on {be.device}" in printed
    assert "Generated data" in printed
    flattened, tensors, *others = accuracies(printed)
    assert tensors > flattened + 5
    assert len(others) == 5
    assert min(others) > 90


def test_evaluate_on_generated_files(tmp_path, capsys):
    data = make_actions(n_subjects=4, n_repeats=1, frames=(10, 14), noise=0.005)
    for name, x in zip(data.names, data.sequences, strict=True):
        rows = np.pad(x.reshape(-1, 3), [(0, 0), (0, 1)], constant_values=1)
        np.savetxt(tmp_path / f"{name.removeprefix('generated_')}_skeleton3D.txt", rows)
    assert main(["evaluate", "msr-action3d", str(tmp_path)]) == 0
    captured = capsys.readouterr()
    assert accuracies(captured.out)[0] > 50  # chance is 12.5
    assert "not comparable" in captured.err
    assert "100%" in captured.err


@pytest.mark.thorough
def test_evaluate_on_the_real_set(real_data, capsys):
    assert main(["evaluate", "msr-action3d", str(real_data("msr_action3d"))]) == 0
    assert accuracies(capsys.readouterr().out)[0] >= 89.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "msr-action3d", "no-such-folder"], "no-such-folder does not exist"),
        (["demo", "--device", "cuda"], "numpy backend has no device 'cuda'"),
    ],
)
def test_errors_are_one_line(arguments, message):
    done = subprocess.run(
        [sys.executable, "-m", "tenskern", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_missing_extra_is_one_line(monkeypatch, capsys):
    def run(options):
        with needs_extra("plot", "this command"):
            import no_such_package  # noqa: F401

    monkeypatch.setattr(_demo, "_run", run)
    assert main(["demo"]) == 1
    assert re.fullmatch(r"tenskern: error: .*pip install .*\[plot\].*\n", capsys.readouterr().err)
