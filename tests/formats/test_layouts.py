"""A model keeps the bones that it was made with, though a built-in layout is corrected."""

from dataclasses import replace

import numpy as np
import pytest

from tenskern.skeleton import NTU_RGBD
from tests.support.training import MODEL, OPTIONS

WRISTS = {(7, 22): (6, 22), (11, 24): (10, 24)}
EARLIER = replace(NTU_RGBD, bones=[WRISTS.get(bone, bone) for bone in NTU_RGBD.bones])


@pytest.mark.thorough
def test_a_run_with_ntus_thumbs_on_the_wrists_resumes_with_them(tmp_path, rng):
    pytest.importorskip("torch")
    from tenskern import nn

    clips, labels = list(rng.normal(size=(6, 8, 25, 3))), [0, 1] * 3
    options = OPTIONS | {"model": MODEL, "checkpoint": tmp_path / "run.pt"}
    nn.train(clips, labels, EARLIER, **options | {"epochs": 1})
    resumed = nn.train(clips, labels, NTU_RGBD, resume=True, **options)
    whole = nn.train(clips, labels, EARLIER, **options | {"checkpoint": None})
    assert resumed.layout.bones == EARLIER.bones != NTU_RGBD.bones
    np.testing.assert_allclose(resumed.predict_proba(clips), whole.predict_proba(clips), atol=1e-6)
