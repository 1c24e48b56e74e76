import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT, python


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readme_example_runs_and_learns(tmp_path):
    example = examples(ROOT / "README.md")[0]
    assert len(example.strip().splitlines()) <= 10
    printed = python("-c", example, cwd=tmp_path).stdout
    assert float(re.findall(r"Accuracy ([\d.]+)%", printed)[-1]) > 90


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in sorted(ROOT.glob("docs/*.md")) if examples(p)], ids=lambda p: p.name
)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples(page)), names)
    assert "wk" in names


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_a_notebook_runs_and_draws_its_picture(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
