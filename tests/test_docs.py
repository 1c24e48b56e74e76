import re

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT, python, shapes

RESULT = re.compile(r"^(\S.*?)  # → (over )?(.*)$", re.MULTILINE)


def as_assertion(line):
    return f"assert (found := {line[1]}) {'>' if line[2] else '=='} {line[3]}, found"


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_readme_example_runs_and_learns(tmp_path):
    example = examples(ROOT / "README.md")[0]
    assert len(example.strip().splitlines()) <= 10
    printed = python("-c", example, cwd=tmp_path).stdout
    assert float(re.findall(r"Accuracy ([\d.]+)%", printed)[-1]) > 90


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in sorted(ROOT.glob("docs/*.md")) if examples(p)], ids=lambda p: p.name
)
def test_the_manuals_examples_give_what_they_show(page, tmp_path, monkeypatch):
    """A line that ends in `# → 3` or `# → over 0.9` is held to that."""
    monkeypatch.chdir(tmp_path)
    code, count = RESULT.subn(as_assertion, "\n".join(examples(page)))
    assert count
    exec(code, {})


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_a_notebook_runs_and_draws_its_picture(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.slow
def test_the_claims_command_runs_the_papers_recipes_and_resumes(tmp_path):
    x, y = shapes(120, side=32)
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=x[:9], y_test=y[:9])
    words = ["-m", "benchmarks.claims", tmp_path / "data.npz", "--depth=11", "--cic-width=0.05"]
    words += ["--set=epochs=1", "--seeds=0", "--runs", tmp_path, "--results", tmp_path / "a.csv"]
    words += ["--designs", "scaling augmentation", "extra heads"]
    python(*words)
    assert python(*words, "cic3d, shared").stdout.count("| 1 |") == 4
