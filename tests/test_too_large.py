"""Whatever cannot fit in memory is refused at once, with its size, the limit and a cure."""

from functools import partial

import numpy as np
import pytest

from tenskern import algebra, config_context, datasets, descriptors, epn, kernels, learn
from tenskern._engine import _budget
from tenskern._utils import _memory, host_memory
from tenskern.backend import TooLargeError
from tests.support.clusters import clustered_bases

BASES = clustered_bases(12)[0]
HUGE = 10**12
REFUSAL = r"takes [\d.,e]+ [MG]B, but this process may use [\d.,]+ [MG]B of memory; \w+"


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.HigherOrderPooling(2048, n_components=HUGE),
        lambda nn: nn.KernelHead((4, 4), 2, HUGE),
        lambda nn: nn.SigmaNet((4, 4), 2, width=HUGE),
    ],
)
def test_layers(build):
    with pytest.raises(TooLargeError, match=REFUSAL):
        build(pytest.importorskip("tenskern.nn"))


@pytest.mark.parametrize("name", ["n_joints", "n_classes", "hidden", "n_layers", "n_frames"])
def test_networks(name):
    with pytest.raises(TooLargeError, match=REFUSAL):
        pytest.importorskip("tenskern.nn").UKTL(**{"n_joints": 4, "n_classes": 2, name: HUGE})


def test_hashing():
    with pytest.raises(TooLargeError, match=REFUSAL):
        learn.KernelLSH(n_bits=HUGE).fit(BASES)


@pytest.mark.parametrize(
    "function",
    [
        algebra.moment,
        algebra.unpack,
        kernels.pooling_kernel,
        partial(epn.pool, gamma=0.5, method="whiten"),
        partial(descriptors.sck, method="whiten"),
    ],
)
def test_an_absurd_order(function):
    with pytest.raises(TooLargeError, match="order is 100,000,000, and the limit is"):
        function(np.ones((2, 3, 2, 3)), order=10**8)


@pytest.mark.parametrize("name", ["SCK", "SCKPlus", "DCK", "DCKPlus"])
def test_descriptors_are_refused_before_the_sequences_are_prepared(name, monkeypatch):
    data = datasets.make_actions(n_subjects=1, n_repeats=1, frames=(6, 6))
    monkeypatch.setattr(_budget, "host_memory", lambda: 10**5)
    with config_context(compiled=False), pytest.raises(TooLargeError, match="lazy_descriptors"):
        getattr(learn, name)(data.layout, n_pivots=2).fit_transform(data.sequences * 100)


def test_generated_data():
    with pytest.raises(TooLargeError, match=REFUSAL):
        datasets.make_actions(n_subjects=HUGE)


def test_features_that_are_made_in_batches(monkeypatch):
    fitted = learn.Nystroem(n_components=12).fit(BASES)
    monkeypatch.setattr(_budget, "host_memory", lambda: 10**5)
    with config_context(working_memory=10**5), pytest.raises(TooLargeError, match=REFUSAL):
        fitted.transform(np.tile(BASES, (100, 1, 1)))


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_a_batch_job_counts(tmp_path, monkeypatch, membership, file):
    (tmp_path / "own").write_text(membership + "\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456\n")
    monkeypatch.setattr(_memory, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(_memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(_memory, "_machine_memory", _memory._machine_memory.__wrapped__)
    assert host_memory() == 123456
