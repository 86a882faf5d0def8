import pickle
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = pytest.importorskip("tenskern.nn")

FILE = Path(__file__).with_name("checkpoint_v1.pt")
STORED = dict(np.load(FILE.with_suffix(".npz")))


def test_version_1_predicts_as_it_did():
    trained = nn.load_model(FILE)
    found = trained.predict_proba(STORED["sequences"])
    np.testing.assert_allclose(found, STORED["probabilities"], atol=1e-3)
    assert np.ptp(found[:, 0]) > 0.1
    assert (trained.classes.tolist(), trained.class_names) == ([3, 7], ["sit", "stand"])
    assert len(trained.layout.bone_lengths) == 5


@pytest.mark.parametrize("file", sorted(FILE.parent.glob("*.pt")), ids=lambda file: file.stem)
def test_a_checkpoint_and_its_pickled_model_predict_as_they_did(file, tmp_path):
    stored = dict(np.load(file.with_suffix(".npz")))
    pickled = pickle.loads(file.with_suffix(".pickle").read_bytes())
    pickled.save(tmp_path / "a.pt")
    for trained in (nn.load_model(file), pickled, nn.load_model(tmp_path / "a.pt")):
        found = trained.predict_proba(stored["sequences"])
        np.testing.assert_allclose(found, stored["probabilities"], atol=1e-3)
        assert np.ptp(found[:, 0]) > 0.1


def test_version_1_resumes(tmp_path):
    from tests.formats.write_checkpoint import run

    first, second = run(STORED["sequences"], shutil.copy(FILE, tmp_path), resume=True).history
    assert [first] == nn.load_model(FILE).history
    assert second["epoch"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x | {"format_version": 99}, "format version 99.*upgrade tenskern"),
        (lambda x: x["weights"], "a bare state_dict"),
        (lambda x: x | {"epoch": Fraction(1)}, "pickled objects"),
        (lambda x: x | {"weights": {}}, "not as training wrote it"),
        (lambda x: {key: x[key] for key in x if key != "classes"}, "no entry 'classes'"),
    ],
)
def test_other_content_is_refused(tmp_path, change, message):
    torch.save(change(torch.load(FILE, weights_only=True)), tmp_path / "a.pt")
    with pytest.raises(ValueError, match=message):
        nn.load_model(tmp_path / "a.pt")


def test_damage_is_found(tmp_path):
    data = FILE.read_bytes()
    weights = torch.load(FILE, weights_only=True)["weights"].values()
    place = data.index(max(weights, key=torch.numel).numpy().tobytes())
    for content, message in [
        (b"", "not a checkpoint"),
        (data[:-100], "cut short"),
        (data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :], "fails its checksum"),
    ]:
        (tmp_path / "a.pt").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            nn.load_model(tmp_path / "a.pt")
