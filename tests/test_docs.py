"""The manual's code, the README's, and the notebooks all run, and print what the pages show."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient
from transformers import AutoConfig

import neurologic
from neurologic import report, targets

ROOT = Path(__file__).parent.parent
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"\n\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if CODE.search(page.read_text("utf-8"))
]


def lines(output):
    return [line.rstrip() for line in output.rstrip().splitlines()]


@pytest.fixture
def text_of(from_hub, tmp_path, monkeypatch):
    """Read a page that is about to run, skipping it if its model is out of reach."""
    monkeypatch.chdir(tmp_path)

    def read(path):
        text = path.read_text("utf-8")
        for name in set(
            re.findall(
                r"(?:distilbert|microsoft|openai-community|sentence-transformers)/[\w-]+", text
            )
        ):
            from_hub(AutoConfig, name)
        return text

    return read


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_prints_the_output_that_it_shows(page, text_of, capsys):
    plt.switch_backend("agg")
    text, namespace = text_of(page), {"__name__": "page"}
    for block in CODE.finditer(text):
        exec(compile(block[1], page.name, "exec"), namespace)
        shown = OUTPUT.match(text, block.end())
        assert lines(capsys.readouterr().out) == lines(shown[1] if shown else ""), block[1]
    plt.close("all")


@pytest.mark.parametrize("name", ["table", "transformer", "images"])
def test_notebook_runs_and_shows_rules_and_plots(name, text_of):
    notebook = nbformat.reads(text_of(ROOT / f"examples/{name}.ipynb"), as_version=4)
    NotebookClient(notebook, timeout=300).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert any("What the network has learned" in data.get("text/html", "") for data in shown)
    assert any("otherwise" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: \S+\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    public = {*neurologic.__all__, *report.__all__, *neurologic.logic.__all__, *targets.__all__}
    assert set(listed) == public - {
        "logic",
        "report",
        "targets",
        "Condition",
        "Formula",
    }  # modules, aliases
