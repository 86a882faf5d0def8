"""The Python in the README and the docs runs, each page from top to bottom."""

import re
from pathlib import Path

import pytest
import tensorly as tl

ROOT = Path(__file__).parent.parent
SNIPPETS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets_run(page, tmp_path, monkeypatch):
    code = "\n".join(SNIPPETS[page])
    if "torch" in code:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    try:
        exec(compile(code, page, "exec"), {})
    finally:
        tl.set_backend("numpy")
