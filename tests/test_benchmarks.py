"""The benchmarks' yardsticks compute what the library does, and their tables say what was saved."""

import json
import shutil

import numpy as np
import pytest

from asv_bench import compare, table
from asv_bench.benchmarks import floors, headline, latency, memory, plain
from asv_bench.benchmarks.cases import CASES, HEADLINE
from tests.support.oracles import relative


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.has_baseline])
def test_a_baseline_computes_what_the_library_does(name):
    case = CASES[name]
    data = case.make(2, *case.shape)
    ours, theirs = case.call(data), case.baseline(data)
    if name.endswith("hosvd"):  # singular vectors have no fixed signs
        ours, theirs = abs(ours[0]), np.abs([core for core, _ in theirs])
    if name.endswith("subspace"):
        ours, theirs = abs(ours), abs(theirs)
    # The plain routes lose small angles, and amplify the rounding of tiny singular values.
    assert relative(ours, np.array(theirs)) < (1e-3 if "descriptors" in name else 1e-6)


@pytest.mark.parametrize("name", latency.SMALL)
def test_a_small_calls_formula_computes_what_the_library_does(name):
    make, call, formula = latency.SMALL[name]
    ours, theirs = (x(*make()) for x in (call, formula))
    if name == "hosvd":
        ours, theirs = ours[0], theirs[0]
    assert relative(abs(ours), abs(theirs)) < 1e-6


def test_the_pytorch_baselines_approach_the_exact_powers(rng):
    torch = pytest.importorskip("torch")
    from asv_bench.benchmarks import plain_torch

    host = rng.normal(size=(2, 30, 4))
    vectors, moments = torch.tensor(host), host.swapaxes(1, 2) @ host / 30
    roots = plain.square_roots(moments)[:, *np.triu_indices(4)]
    assert relative(plain_torch.newton_schulz_pool(vectors, steps=12).numpy(), roots) < 1e-12
    assert 1e-9 < relative(plain_torch.newton_schulz_pool(vectors).numpy(), roots) < 1e-2
    values, axes = np.linalg.eigh(moments)
    values += 1e-4 * values.sum(axis=1, keepdims=True)
    white = host @ (axes * values[:, None] ** -0.25) @ axes.swapaxes(1, 2)
    expected = np.array([plain.pack(plain.moment(x)) for x in white])
    assert relative(plain_torch.whitened_pool(vectors).numpy(), expected) < 1e-12


def test_a_gpus_peak_memory_counts_what_a_call_has_freed(torch_gpu):
    x = torch_gpu.array(np.ones(2**17))  # 1 MiB
    peak, _ = memory.peak(lambda: (x + 1) * (x + 2), "pytorch", torch_gpu.device)
    assert peak == 3 * 2**20


def test_cupys_peak_memory_counts_what_a_call_has_freed(cupy_gpu):
    x = cupy_gpu.array(np.ones(2**17))
    assert memory.working_memory(lambda: (x + 1) * (x + 2), "cupy", "cuda") == 2 * 2**20 / 1e6


@pytest.mark.thorough
def test_a_comparison_runs_the_other_checkouts_library(tmp_path, capsys, monkeypatch):
    shutil.copytree(compare.ROOT / "tenskern", tmp_path / "tenskern")
    with (tmp_path / "tenskern" / "grassmann" / "__init__.py").open("a") as file:
        file.write("distance = lambda x, y: 1 / 0\n")
    monkeypatch.setenv("TENSKERN_BENCH_SCALE", "0.01")
    monkeypatch.setenv("TENSKERN_EMULATE", "1")  # spares it the compiling
    assert compare.main([str(tmp_path), "--only", "small (distance|hosvd)", "--turns", "1"]) == 1
    printed = capsys.readouterr()
    broken, whole = ([x.strip() for x in row.split("|")] for row in printed.out.splitlines()[-2:])
    assert "ZeroDivisionError" in printed.err
    assert (broken[1], broken[4], whole[1]) == ("one small distance", "failed", "one small hosvd")
    other, this, ratio = map(float, whole[2:5])
    assert ratio == pytest.approx(other / this, rel=0.02)


def test_a_floor_is_the_slower_of_computing_and_traffic(monkeypatch):
    rates = {"product_rate": 10, "exponential_rate": 2, "bandwidth": 8}
    for name, rate in rates.items():
        monkeypatch.setattr(floors, name, lambda rate=rate: rate)
    monkeypatch.setattr(floors, "eigenproblem_seconds", lambda side: side)
    assert floors.Work(50, 1, {3: 2}, 8).seconds() == 5 + 6 + 4
    assert floors.Work(50, 100).seconds() == 100


def test_every_headline_operator_has_a_label():
    assert {name.partition("/")[0] for name in HEADLINE} == table.HEADLINE.keys()


def printed(tmp_path, capsys, which, results):
    """The rows of a table, from results given as name: (values, *lists of parameters)."""
    run = {
        "commit_hash": "0123456789",
        "params": {"cpu": "an abacus"},
        "result_columns": ["result", "params"],
        "results": {
            name: [values, [list(map(repr, x)) for x in parameters]]
            for name, (values, *parameters) in results.items()
        },
    }
    (tmp_path / "machine").mkdir()
    (tmp_path / "machine" / "run.json").write_text(json.dumps(run))
    table.main([which, "--results", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    return [[cell.strip() for cell in x.split("|")[1:-1]] for x in lines if x.startswith("|")]


def test_the_headline_table(tmp_path, capsys):
    name, sides = ["kernels.projection/20x8"], [*headline.TARGETS, "baseline", "peer", "floor"]
    figures = {"items": 1000, "speedup": 30, "growth": 9.5, "working_memory": 12}
    results = {f"headline.Headline.track_{x}": ([value], name) for x, value in figures.items()}
    times = [0.01, 0.02, np.nan, 0.04, 0.3, 5, 0.002]
    results["headline.Headline.track_seconds"] = times, name, sides
    head, _, row = printed(tmp_path, capsys, "headline", results)
    assert len(head) == len(row)
    assert row[:6] == ["projection kernel", "1,000 of 20 x 8", "10", "20", "", "40"]
    assert row[6:] == ["300", "**30**", "5,000 (UQpy)", "2", "9.5", "12"]


def test_the_gpu_table_sets_the_best_cpu_against_the_best_gpu(tmp_path, capsys):
    targets = ["numpy-cpu", "pytorch-cpu", "pytorch-cuda", "cupy-cuda"]
    times = [0.4, 0.6, None, 0.002], targets, ["float32"], ["epn.tepn"], ["base"]
    head, _, row = printed(tmp_path, capsys, "gpu", {"operators.Operators.time_call": times})
    assert head == ["time, ms", "NumPy", "PyTorch CPU", "CuPy", "CPU over GPU"]
    assert row == ["epn.tepn, float32, base", "400", "600", "2", "200"]


def test_a_table_without_results_says_so(tmp_path, capsys):
    with pytest.raises(SystemExit, match="--set-commit-hash"):
        table.main(["--results", str(tmp_path)])
    with pytest.raises(SystemExit, match="none of those"):
        printed(tmp_path, capsys, "headline", {})
