"""The manual's examples run, its links lead somewhere, and the notebooks are stored clean."""

import json
import re
from pathlib import Path

import pytest

from tests.processes import run_python

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^(?P<sketch><!-- sketch -->\s+)?```python\n(?P<code>.*?)^```", re.M | re.S)
LINK = re.compile(r"\]\(([\w./-]*)#?([\w-]*)\)")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_examples(page, folder):
    """Run a page's blocks in order, in a process of their own, and return what they print."""
    text = page.read_text(encoding="utf-8")
    program = [f"import os; os.chdir({str(folder)!r}); del os"]
    for example in EXAMPLE.finditer(text):
        # Blank lines in front make a traceback point into the page.
        code = "\n" * text.count("\n", 0, example.start("code")) + example["code"]
        compiled = f"compile({code!r}, {str(page)!r}, 'exec')"
        program.append(compiled if example["sketch"] else f"exec({compiled})")
    return run_python("\n".join(program), SYMBIND_TARGET="ref")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run(page, tmp_path):
    run_examples(page, tmp_path)


def test_a_failing_example_is_found_and_a_sketch_is_not_run(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 2\n```\n<!-- sketch -->\n```python\nx = unknown\n```\n")
    page.write_text(page.read_text() + "```python\nassert x == 3\n```\n")
    with pytest.raises(AssertionError, match=r'page\.md", line 9'):
        run_examples(page, tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
