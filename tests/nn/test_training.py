import math
import subprocess
import sys
from enum import StrEnum
from pathlib import Path

import numpy as np
import pytest
import torch

from tenskern.nn import UKTL, load_model, train
from tenskern.nn._training._presets import PRESETS, recipe_for
from tenskern.nn._training._samples import held_out
from tests.support.training import MODEL, OPTIONS, actions
from tests.support.training_pair import PLAIN, work

SEQUENCES, LABELS, SUBJECTS, LAYOUT = actions()
EVERYTHING = {
    "epochs": 3, "refresh_every": 2, "schedule": "cosine", "warmup_epochs": 1, "validation": 0.2,
    "mirror": 0.5, "rotation": 20, "shear": 0.1, "crop": 0.2, "stretch": 0.2, "noise": 0.01,
}  # fmt: skip
QUICK = {"variant": "backbone"}  # where the head is beside the point


def fit(sequences=SEQUENCES, labels=LABELS, layout=LAYOUT, model=(), **options):
    options = {"groups": SUBJECTS, **OPTIONS, **options}
    return train(sequences, labels, layout, model=MODEL | dict(model), **options)


def stop_after(epoch):
    def callback(record):
        if record["epoch"] == epoch:
            raise KeyboardInterrupt

    return callback


def assert_equal(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def untimed(history):
    return [record | {"seconds": 0} for record in history]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    file = tmp_path_factory.mktemp("run") / "new" / "run.pt"
    return fit(checkpoint=file, class_names={5: "cheer"}, bones=True, align="sequence"), file


@pytest.mark.thorough
def test_it_learns_to_classify_new_subjects():
    sequences, labels, *_ = actions(seed=1)
    trained = fit(epochs=20, model={"hidden": 16, "channels": 8, "n_triplets": 40, "n_pivots": 12})
    assert trained.history[-1]["loss"] < trained.history[0]["loss"] / 2
    assert np.mean(trained.predict(sequences) == labels) >= 0.8


@pytest.mark.parametrize("variant", ["backbone", "kernel-pca", "tensor-pca", "ktl"])
def test_the_other_variants_train_in_bfloat16(device, variant):
    trained = fit(epochs=1, model={"variant": variant}, autocast="bfloat16", device=device)
    assert trained.model.config["variant"] == variant
    assert np.isfinite(trained.predict_proba(SEQUENCES[:2])).all()


def test_the_accurate_preset_takes_its_bones_from_the_layout(tmp_path):
    options = {"preset": "accurate", "epochs": 1, "checkpoint": tmp_path / "run.pt"}
    trained = train(SEQUENCES, LABELS, LAYOUT, **options)
    parents = trained.model.config["parents"]
    assert parents[LAYOUT.centre] == LAYOUT.centre
    found = {frozenset(bone) for bone in enumerate(parents) if bone[0] != LAYOUT.centre}
    assert found == set(map(frozenset, LAYOUT.bones))
    resumed = train(SEQUENCES, LABELS, LAYOUT, resume=True, **options)
    np.testing.assert_array_equal(
        resumed.predict_proba(SEQUENCES), trained.predict_proba(SEQUENCES)
    )


@pytest.mark.parametrize("more", [{}, {"optimizer": "sgd", "autocast": "float16"}])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, more):
    options, files = EVERYTHING | more, [tmp_path / "whole.pt", tmp_path / "broken.pt"]
    fit(checkpoint=files[0], **options)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=files[1], callback=stop_after(1), **options)
    assert len(load_model(files[1]).history) == 1
    torch.rand(3)
    resumed = fit(checkpoint=files[1], resume=True, callback=stop_after(1), **options)
    whole, broken = (torch.load(file, weights_only=True) for file in files)
    assert_equal(whole["weights"], resumed.model.state_dict())
    assert_equal(whole["latest"]["weights"], broken["latest"]["weights"])
    assert whole["latest"]["scaler"] == broken["latest"]["scaler"]
    assert untimed(whole["history"]) == untimed(broken["history"])
    again = fit(checkpoint=files[1], resume=True, callback=pytest.fail, **options)
    assert again.history == resumed.history


def test_a_finished_run_goes_on_as_a_longer_one_would_have(tmp_path):
    options = {"checkpoint": tmp_path / "run.pt", "milestones": [2], "refresh_every": 2}
    options["batch_size"] = 15
    fit(epochs=1, **options)
    longer = fit(epochs=3, resume=True, **options)
    whole = fit(epochs=3, **options | {"checkpoint": None})
    assert_equal(whole.model.state_dict(), longer.model.state_dict())
    assert untimed(whole.history) == untimed(longer.history)
    with pytest.raises(ValueError, match="epochs is 2, but .* has done 3"):
        fit(epochs=2, resume=True, **options)


def test_added_epochs_follow_the_longer_cosine_and_the_total_is_remembered(tmp_path):
    options = {"checkpoint": tmp_path / "run.pt", "schedule": "cosine", "batch_size": 15}
    options["model"] = MODEL | QUICK
    fit(epochs=1, **options)
    with pytest.raises(KeyboardInterrupt):
        fit(epochs=3, resume=True, callback=stop_after(2), **options)
    assert load_model(options["checkpoint"]).epoch == 1  # the finished model, until the new end
    options |= {name: x for name, x in OPTIONS.items() if name not in ("epochs", "batch_size")}
    history = train(SEQUENCES, LABELS, LAYOUT, resume=True, **options).history
    assert [x["learning_rate"] for x in history] == pytest.approx([0.01, 0.0075, 0.0025])
    assert load_model(options["checkpoint"]).epoch == 3


def test_the_seed_decides_and_global_generators_are_left_alone():
    before = torch.get_rng_state()
    losses = [fit(epochs=1, seed=seed, batch_size=15).history[0]["loss"] for seed in (0, 1, 0)]
    assert losses[0] == losses[2] != losses[1]
    assert_equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rate": 0.02}, "learning_rate=0.01, not 0.02"),
        ({"model": {"rank": 1}}, "rank=2, not 1"),
        ({"sequences": [SEQUENCES[0] + 1e-9, *SEQUENCES[1:]]}, "other sequences"),
        ({"labels": LABELS[::-1]}, "other labels"),
        ({"validation_groups": [2]}, "other validation subjects"),
    ],
)
def test_resuming_another_run_is_an_error(run, changes, message):
    with pytest.raises(ValueError, match=message):
        fit(checkpoint=run[1], resume=True, bones=True, align="sequence", **changes)


def test_a_file_older_than_an_option_resumes_with_its_default(run, tmp_path):
    content, options = torch.load(run[1], weights_only=True), {"bones": True, "align": "sequence"}
    del content["config"]["label_smoothing"], content["options"]["shear"]
    torch.save(content | {"format_version": 2}, file := tmp_path / "old.pt")
    assert fit(checkpoint=file, resume=True, **options).history == run[0].history
    with pytest.raises(ValueError, match="shear=0.0, not 0.1"):
        fit(checkpoint=file, resume=True, shear=0.1, **options)


def test_options_of_other_types_are_stored_plainly(tmp_path):
    model = {"n_pivots": np.int64(6), "variant": np.str_("backbone"), "rank": range(1, 4)}
    model["timing"] = StrEnum("Timing", "stretch").stretch
    for more in ({"epochs": 1}, {"resume": True}):
        fit(checkpoint=tmp_path / "run.pt", model=model, **more)
    stored = torch.load(tmp_path / "run.pt", weights_only=True)["options"]["model"]
    assert [stored[name] for name in model] == [6, "backbone", [1, 2, 3], "stretch"]


def test_a_run_is_replaced_only_on_request(tmp_path):
    file = tmp_path / "run.pt"
    with pytest.warns(UserWarning, match="starts afresh"):
        fit(checkpoint=file, resume=True, epochs=1, model=QUICK)
    content = file.read_bytes()
    with pytest.raises(FileExistsError, match="resume or to overwrite"):
        fit(checkpoint=file)
    assert file.read_bytes() == content
    fit(checkpoint=file, overwrite=True, model=QUICK)
    assert load_model(file).epoch == 2


def test_a_second_run_on_the_same_file_is_refused(tmp_path):
    file, refused = tmp_path / "run.pt", []

    def intrude(record):
        for more in ({"overwrite": True}, {"resume": True}):
            with pytest.raises(FileExistsError, match="being written by another run") as error:
                fit(checkpoint=tmp_path / "other" / ".." / "run.pt", seed=1, **more)
            refused.append(error)

    (tmp_path / "other").mkdir()
    first = fit(checkpoint=file, model=QUICK, callback=intrude, _reading={"key": "xyz"})
    assert len(refused) == 4
    assert_equal(load_model(file).model.state_dict(), first.model.state_dict())
    load_model(file).save(file)
    assert load_model(file)._reading == {"key": "xyz"}


@pytest.mark.parametrize("lacking", [20, 20_000])  # the stream's last write fails, or PyTorch's
def test_a_full_disk_leaves_the_file_as_it_was(run, tmp_path, lacking):
    resource, file = pytest.importorskip("resource"), tmp_path / "run.pt"
    run[0].save(file)
    content, limits = file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(len(content) - lacking, 1), limits[1]))
    try:
        with pytest.raises(OSError, match="run.pt, so it is left as it was: .*too large"):
            run[0].save(file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [content]


def test_a_failed_write_leaves_the_epoch_before(tmp_path, monkeypatch):
    def full_disk(content, stream):
        stream.write(b"PK")
        raise RuntimeError("no space")

    with pytest.raises(OSError, match="cannot write .*no space"):
        fit(
            checkpoint=tmp_path / "run.pt",
            model=QUICK,
            callback=lambda _: monkeypatch.setattr(torch, "save", full_disk),
        )
    assert [load_model(file).epoch for file in tmp_path.iterdir()] == [1]


def test_a_full_device_is_not_blamed_on_the_file(run, monkeypatch):
    def full(self, device):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(UKTL, "to", full)
    with pytest.raises(torch.OutOfMemoryError):
        load_model(run[1])


def test_held_out_subjects_choose_the_epoch_and_touch_no_weight():
    options = {"validation_groups": [2, 4], "epochs": 5, "learning_rate": 0.03}
    held = np.isin(SUBJECTS, [2, 4])
    wrong = np.where(held, np.roll(LABELS, 1), LABELS)
    best = fit(labels=wrong, **options)
    scores = [(x["validation_accuracy"], -x["validation_loss"]) for x in best.history]
    assert best.epoch == scores.index(max(scores)) + 1 < 5
    chances = best.predict_proba([SEQUENCES[i] for i in np.flatnonzero(held)])
    loss = -np.log(chances[best.classes == wrong[held, None]]).mean()
    assert loss == pytest.approx(-max(scores)[1], rel=1e-4)
    others = [x[::-1] if out else x for x, out in zip(SEQUENCES, held, strict=True)]
    last = fit(others, keep="last", **options)
    assert [x["loss"] for x in last.history] == [x["loss"] for x in best.history]
    assert last.epoch == 5


def test_validation_takes_whole_subjects_and_spares_rare_classes(rng):
    labels, groups = np.array([0, 1] * 9 + [0, 2]), np.arange(20) // 2
    for _ in range(20):
        held = held_out(labels, groups, 0.3, rng)
        assert held.sum() == 2 * len(set(groups[held])) == 6
        assert not held[-1]
    assert np.bincount(labels[held_out(labels, None, 0.3, rng)]).tolist() == [3, 3]
    with pytest.raises(ValueError, match="set validation to 0"):
        held_out(np.arange(3), None, 0.3, rng)


@pytest.mark.parametrize(("what", "spoil"), [("loss", math.inf), ("gradient", 0.0)])
def test_what_is_not_finite_stops_the_run(tmp_path, monkeypatch, what, spoil):
    forward = UKTL.forward

    def spoilt(self, x, labels):
        loss, logits = forward(self, x, labels)
        return loss + (0 * loss + spoil).sqrt(), logits

    with pytest.raises(FloatingPointError, match=f"{what} is not finite at step 1 of epoch 2"):
        fit(
            checkpoint=tmp_path / "a.pt",
            model=QUICK,
            callback=lambda _: monkeypatch.setattr(UKTL, "forward", spoilt),
        )
    assert load_model(tmp_path / "a.pt").epoch == 1


@pytest.mark.parametrize("variant", ["uktl", "tensor-pca"])
def test_a_wild_learning_rate_is_reported_as_such(variant):
    with pytest.raises(FloatingPointError, match="lower learning_rate from 1e\\+12"):
        fit(optimizer="sgd", learning_rate=1e12, epochs=9, model={"variant": variant})


def test_the_papers_schedules():
    for name, steps, end in [("paper", (40, 50), 60), ("paper-kinetics", (50, 60), 80)]:
        recipe = PRESETS[name]
        rates = [0.1] * steps[0] + [0.01] * (steps[1] - steps[0]) + [0.001] * (end - steps[1])
        assert [recipe.rate(i, 3) for i in range(3 * recipe.epochs)] == pytest.approx(
            np.repeat(rates, 3)
        )
        assert (recipe.optimizer, recipe.momentum, recipe.weight_decay) == ("sgd", 0.9, 1e-4)
    cosine = recipe_for("paper", {"schedule": "cosine", "warmup_epochs": 1, "epochs": 3})
    expected = [0.05, 0.1, 0.1, 0.05 + 0.05 * 0.5**0.5, 0.05, 0.05 - 0.05 * 0.5**0.5]
    assert [cosine.rate(i, 2) for i in range(6)] == pytest.approx(expected)


def test_the_file_predicts_as_the_model_does_alone_or_in_a_batch(run, tmp_path):
    trained, file = run
    trained.save(tmp_path / "small.pt")
    expected = trained.predict_proba(SEQUENCES[:5])
    for loaded in map(load_model, (file, tmp_path / "small.pt")):
        np.testing.assert_array_equal(loaded.predict_proba(SEQUENCES[:5]), expected)
        assert (loaded.layout, loaded.class_names) == (LAYOUT, ["cheer", "7", "8"])
    moved = [1000 * x + 50 for x in SEQUENCES[:5]]
    np.testing.assert_allclose(loaded.predict_proba(moved, batch_size=1), expected, atol=1e-3)
    assert len(loaded.model.uncertainty(loaded.prepare(moved))) == 3
    with pytest.raises(ValueError, match="for prediction alone"):
        fit(checkpoint=tmp_path / "small.pt", resume=True)


def test_bodies_gaps_and_two_dimensions():
    pairs = [np.stack([x, x[::-1]])[..., :2] for x in SEQUENCES]
    pairs[0][1, :4] = pairs[1][1, 1:] = pairs[2][0, 3, 9] = np.nan
    trained = fit([*pairs[:-1], pairs[-1][0]], LABELS.astype(str), **EVERYTHING | {"epochs": 1})
    alone, together, other = trained.predict_proba([pairs[1][0], pairs[1], pairs[1][[0, 0]]])
    np.testing.assert_allclose([together, other], [alone, alone], atol=1e-4)
    one, two = trained.predict_proba([pairs[0][0], pairs[0]])
    assert np.abs(one - two).max() > 1e-3
    with pytest.raises(ValueError, match=r"sequences\[0\] is 3-D, .* 2-D sequences are expected"):
        trained.predict(SEQUENCES)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epoch": 3}, TypeError, "no option 'epoch'"),
        ({"rank": 3}, TypeError, "pass model="),
        ({"model": {"ranks": 3}}, TypeError, "no model option 'ranks'"),
        ({"preset": "gpu"}, ValueError, "preset must be one of"),
        ({"mirror": 2}, ValueError, "mirror must be from 0 to 1"),
        ({"labels": LABELS * 0}, ValueError, "two or more"),
        ({"labels": LABELS[1:]}, ValueError, "labels has"),
        ({"validation_groups": [9]}, ValueError, "subject 9"),
        ({"validation_groups": "12"}, TypeError, "must be a list of subjects"),
        ({"validation_groups": [1], "groups": None}, ValueError, "needs groups="),
        ({"schedule": "cosine", "milestones": [3]}, ValueError, "milestones have no effect"),
        ({"class_names": ["a", "b", "c"]}, TypeError, "dict from labels to names, got list"),
        ({"sequences": [SEQUENCES[0][..., :2], *SEQUENCES[1:]]}, ValueError, "train on one kind"),
        ({"resume": True}, ValueError, "needs checkpoint="),
        ({"device": "tpu"}, ValueError, "cannot use the device"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        fit(**options)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="no torch.distributed")
@pytest.mark.thorough
def test_two_processes_agree_with_one_and_resume_exactly(tmp_path, monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-m", "tests.support.training_pair", tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as second:
        try:
            work(tmp_path, rank=0)
            assert second.wait(300) == 0
        finally:
            second.kill()
    first, *others = (x for rank in "01" for x in torch.load(tmp_path / f"{rank}.states"))
    for other in others:
        assert_equal(first, other)
    one, two = fit(**PLAIN), load_model(tmp_path / "plain.pt")
    torch.testing.assert_close(one.model.state_dict(), two.model.state_dict(), atol=1e-4, rtol=0)
    assert untimed(one.history)[-1] == pytest.approx(untimed(two.history)[-1], abs=1e-4)
