"""What .ci/gpu does when things go wrong, and what becomes of its results.

CI's rehearsal runs the command itself.
"""

import io
import json
import os
import subprocess
import sys
import time

import pytest

from asv_bench.benchmarks import Skip
from asv_bench.gpu import __main__ as command
from asv_bench.gpu import stages, to_asv
from asv_bench.worker import Worker, WorkerError

SECONDS = {"numpy-cpu": 0.4, "pytorch-cuda": 0.01, "cupy-cuda": 0.002}


def test_a_worker_outlives_an_error_and_is_replaced_after_a_crash_or_a_hang():
    with Worker() as worker:
        first = worker.call("os:getpid")
        with pytest.raises(WorkerError, match="ZeroDivisionError"):
            worker.call("operator:truediv", 1, 0)
        assert worker.call("os:getpid") == first != os.getpid()
        with pytest.raises(WorkerError, match="exit code 7"):
            worker.call("os:_exit", 7)
        with pytest.raises(WorkerError, match="stopped after"):
            worker.call("time:sleep", 600, seconds=0.1)
        assert worker.call("os:getpid") != first


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Made-up workers, with the targets in `seconds`. CuPy fails on the first of three rows."""
    seconds, tables = dict(SECONDS), []

    def call(self, function, target=None, row=None, **limit):
        if function.endswith(":rows"):
            rows = dict.fromkeys(["first", "second", "third"], stages.TARGETS)
            return {"targets": rows, "headline": ["first", "second"]}
        if function.endswith(":load_kernels"):
            return None
        if target not in seconds:
            raise Skip(f"{target.partition('-')[0]} is not installed")
        if function.endswith(":describe"):
            return {"library": "a library", "hardware": "an abacus"}
        if function.endswith(":names"):
            return {"names": ["first", "second"]}
        tables.extend(file.read_text() for file in tmp_path.glob("table.md"))
        if (target, row) == ("cupy-cuda", "first"):
            raise WorkerError("a traceback\nRuntimeError: no luck")
        if function.endswith(":check"):
            return {"note": "fine"}
        peak = {"peak": 3e6} if "cuda" in target else {}
        return {"seconds": seconds[target], "error": 1e-15, **peak}

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Worker, "call", call)
            patch.setattr(os, "environ", os.environ.copy())
            return command.main([*arguments, str(tmp_path)])

    run.seconds, run.tables = seconds, tables
    return run


def rows_of(table):
    lines = [line.split("|")[1:-1] for line in table.splitlines() if line.startswith("|")]
    head, _, *body = ([cell.strip() for cell in line] for line in lines)
    return {row[0]: dict(zip(head, row, strict=True)) for row in body}


def test_a_failure_stops_nothing_else_and_shows_in_the_exit_code(machine, tmp_path):
    assert machine("--stage", "smoke", "--stage", "times") == 1
    assert "ok cupy-cuda second" in (tmp_path / "smoke.log").read_text()
    rows = rows_of(table := (tmp_path / "table.md").read_text())
    assert [row["CuPy, ms"] for row in rows.values()] == ["failed", "2", "2"]
    assert [row["gain"] for row in rows.values()] == ["40", "200", "200"]
    assert (rows["third"]["CuPy, error"], rows["third"]["CuPy, MB"]) == ("1e-15", "3")
    assert "first: failed, RuntimeError: no luck" in table
    assert "jax-cuda, every row: skipped, jax is not installed" in table
    assert "emulated" not in table
    assert list(rows_of(machine.tables[1])) == ["first"]  # written as it came


def test_the_table_sets_a_librarys_kernels_against_its_array_route(machine, tmp_path):
    machine.seconds["cupy-cuda-kernels"] = 0.0005
    machine("--stage", "times")
    rows = rows_of((tmp_path / "table.md").read_text())
    assert [row["CuPy, kernels' gain"] for row in rows.values()] == ["", "4", "4"]
    assert (rows["third"]["CuPy with kernels, ms"], rows["third"]["gain"]) == ("0.5", "800")


def test_a_missing_library_fails_only_if_it_was_named_or_no_gpu_is_left(machine, tmp_path):
    del machine.seconds["cupy-cuda"]
    assert machine("--stage", "times", "--rehearse") == 0
    assert "**Emulated.**" in (tmp_path / "table.md").read_text()
    assert machine("--stage", "times", "--target", "cupy-cuda") == 1
    del machine.seconds["pytorch-cuda"]
    assert machine("--stage", "smoke") == machine("--stage", "times") == 1
    assert "--rehearse runs on emulated devices" in (tmp_path / "smoke.log").read_text()


def test_rows_that_time_ran_out_for_are_named_and_resumed(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(stages.Run, "seconds_left", property(lambda _: 2 - len(machine.tables)))
    assert machine("--stage", "times", "--target", "pytorch-cuda") == command.UNFINISHED
    rows = rows_of((tmp_path / "table.md").read_text())
    assert [row["PyTorch CUDA, ms"] for row in rows.values()] == ["10", "10", "out of time"]
    machine.tables.clear()
    machine.seconds["pytorch-cuda"] = 0.02
    assert machine("--stage", "times", "--target", "pytorch-cuda", "--resume") == 0
    rows = rows_of((tmp_path / "table.md").read_text())
    assert [row["PyTorch CUDA, ms"] for row in rows.values()] == ["10", "10", "20"]


def test_the_plain_command_does_smoke_then_the_headline_rows_then_a_sample(
    machine, tmp_path, monkeypatch, capsys
):
    del machine.seconds["cupy-cuda"]
    monkeypatch.setitem(command.STAGES, "tests", lambda run: run.say(f"ok whole={run.whole}:"))
    assert machine() == 0
    done = [x.partition(":")[0] for x in capsys.readouterr().out.splitlines() if x[:2] == "ok"]
    cells = [f"ok {x} {row}" for row in ("first", "second") for x in ("pytorch-cuda", "numpy-cpu")]
    assert (sorted(done[:4]), done[4:]) == (sorted(cells), [*cells, "ok whole=False"])
    assert [x["gain"] for x in rows_of((tmp_path / "table.md").read_text()).values()] == ["40"] * 2


@pytest.mark.parametrize("arguments", [[], [f"--stage={name}" for name in command.STAGES]])
def test_a_command_ends_within_nine_minutes_though_every_call_hangs(
    arguments, tmp_path, monkeypatch
):
    clock = [0.0]

    def hang(self, function, *arguments, seconds):
        clock[0] += seconds
        raise WorkerError("stopped")

    def use_all_the_time(run):
        clock[0] += max(0, run.seconds_left)

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(stages, "CORES", 1)
    monkeypatch.setattr(Worker, "call", hang)
    monkeypatch.setitem(command.STAGES, "tests", use_all_the_time)
    assert command.main([*arguments, str(tmp_path)]) != 0
    assert 8 * 60 < clock[0] < 9 * 60


@pytest.mark.thorough
def test_tests_that_are_cut_short_keep_their_failures_and_resume(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_two.py").write_text(
        "import os, pytest, time\npytestmark = pytest.mark.gpu\n"
        "def test_first(): assert False\n"
        "def test_second(): time.sleep(int(os.environ['PAUSE']))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(stages.ROOT), prepend=os.pathsep)
    monkeypatch.setattr(stages, "ROOT", tmp_path)
    monkeypatch.setattr(stages, "find_spec", lambda module: module != "xdist")
    record, wait = tmp_path / "tests.txt", subprocess.Popen.wait

    def out_of_time_after_one_test(process, seconds=None):
        monkeypatch.setattr(subprocess.Popen, "wait", wait)
        while not record.read_text() and process.poll() is None:
            time.sleep(0.05)
        return wait(process, 0)

    monkeypatch.setattr(subprocess.Popen, "wait", out_of_time_after_one_test)
    for pause, outcome in [("600", (["pytest"], True)), ("0", ([], False))]:
        monkeypatch.setenv("PAUSE", pause)
        stages.tests(
            run := stages.Run(tmp_path, io.StringIO(), time.monotonic() + 600, resuming=True)
        )
        assert (run.failures, run.unfinished) == outcome
    assert record.read_text().split()[::2] == ["failed", "passed"]


@pytest.mark.thorough
def test_the_tests_start_beside_a_broken_plugin_and_go_on_after_a_failure(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_two.py").write_text(
        "import pytest\npytestmark = pytest.mark.gpu\n"
        "def test_first(): assert False\ndef test_second(): assert True\n"
    )
    (tmp_path / "tests" / "test_unloadable.py").write_text("import no_such_module\n")
    (plugin := tmp_path / "broken-1.dist-info").mkdir()
    (plugin / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[pytest11]\nbroken = no_such_module\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{stages.ROOT}", prepend=os.pathsep)
    monkeypatch.setattr(stages, "ROOT", tmp_path)
    stages.tests(run := stages.Run(tmp_path, io.StringIO(), time.monotonic() + 600))
    assert run.failures == ["pytest"]
    assert "FAILED tests/test_two.py::test_first" in run.log.getvalue()
    assert "1 failed, 1 passed" in run.log.getvalue()
    assert "failed tests/test_unloadable.py" in (tmp_path / "tests.txt").read_text()


@pytest.mark.thorough
def test_asv_publishes_the_results_by_commit(machine, tmp_path, monkeypatch):
    pytest.importorskip("asv")
    (bench := tmp_path / "clone" / "asv_bench").mkdir(parents=True)
    (bench / "asv.conf.json").write_bytes((stages.ROOT / "asv_bench/asv.conf.json").read_bytes())
    monkeypatch.chdir(bench)
    git = ["git", "-C", "..", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    for seconds in (0.01, 0.005):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "A commit"], check=True)
        machine.seconds["pytorch-cuda"] = seconds
        for targets in (["pytorch-cuda", "numpy-cpu"], ["cupy-cuda"]):  # in two commands
            machine("--stage", "times", *(f"--target={x}" for x in targets))
            to_asv.main([str(tmp_path), "--results", ".asv/results"])
    subprocess.run([sys.executable, "-m", "asv", "publish"], check=True)
    index = json.loads((bench / ".asv/html/index.json").read_text())
    targets, _ = index["benchmarks"]["devices.seconds"]["params"]
    assert targets == ["'cupy-cuda'", "'numpy-cpu'", "'pytorch-cuda'"]
    (graph,) = bench.glob(".asv/html/graphs/**/machine-an-abacus/devices.seconds.json")
    assert [values for _, values in json.loads(graph.read_text())] == [
        [None, 0.002, 0.002, 0.4, 0.4, 0.4, *[seconds] * 3] for seconds in (0.01, 0.005)
    ]
