"""The layers and the weights that each release saved give what they gave."""

import io

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from tenskern import nn  # noqa: E402
from tests.formats.write_layers import FOLDER, cases, output  # noqa: E402

CASES = cases()
SAVED = {file.stem: dict(np.load(file)) for file in sorted(FOLDER.glob("v*.npz"))}
EACH = [(v, name) for v, saved in SAVED.items() for name in CASES if f"{name}/output" in saved]


@pytest.mark.parametrize(("version", "name"), EACH)
def test_a_pickled_module_and_its_weights_give_what_they_gave(version, name):
    (build, x), saved = CASES[name], SAVED[version]
    pickled = torch.load(io.BytesIO(saved[f"{name}/module"]), weights_only=False)
    weights = torch.load(io.BytesIO(saved[f"{name}/weights"]))
    rebuilt, resaved = build(), build()
    rebuilt.load_state_dict(dict(weights))  # a plain dict, as safetensors gives
    resaved.load_state_dict(pickled.state_dict())
    expected = saved[f"{name}/output"]
    for module in (pickled, rebuilt, resaved):
        assert np.linalg.norm(output(module, x) - expected) < 2e-3 * np.linalg.norm(expected)


def test_every_layer_has_a_case():
    classes = {x for x in map(vars(nn).get, nn.__all__) if isinstance(x, type)} - {nn.TrainedModel}
    assert classes <= {type(layer) for build, _ in CASES.values() for layer in build().modules()}
