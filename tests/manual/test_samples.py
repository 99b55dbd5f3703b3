"""The manual's Python runs, and its links lead somewhere. docs/contributing.md lists the markers."""

import itertools
import re

import nbformat
import pytest
from cells import ROOT, run_cell
from markdown_it import MarkdownIt

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
INDEXES = sorted([*ROOT.glob("examples/README.md"), *ROOT.glob("tutorials/README.md"), *ROOT.glob("tutorials/*.ipynb")])
SMALL_CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MARKER = re.compile(r"<!-- (samples?): (skip because|excerpt of|setup)\s(.+?)\s*-->\s*", re.DOTALL)


def title_of(path):
    return str(path.relative_to(ROOT))


def tokens_of(path):
    if path.suffix == ".md":
        text = path.read_text(encoding="utf-8")
    else:
        cells = nbformat.read(path, as_version=4).cells
        text = "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return MarkdownIt().enable("table").parse(text)


def samples_in(page):
    """Each block or set-up that is to run. Excerpts are checked on the way."""
    action = detail = None
    for token in tokens_of(page):
        if token.type == "html_block" and token.content.startswith("<!-- sample"):
            marker = MARKER.fullmatch(token.content)
            assert marker, f"this is no marker: {token.content}"
            scope, action, detail = marker.groups()
            if (scope, action) == ("samples", "skip because"):
                return
            if action == "setup":
                yield detail
        elif token.type == "fence" and token.info == "python":
            if action == "excerpt of":
                assert re.sub(r"\s+", " ", token.content) in re.sub(r"\s+", " ", (ROOT / detail).read_text())
            elif action != "skip because":
                yield "\n" * (token.map[0] + 1) + token.content  # So that an error has the page's line number.
            action = None


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=title_of)
def test_a_pages_samples_run(page, as_a_reader):
    names = {"__name__": "sample"}
    for source in ["import pypto, torch", *samples_in(page)]:
        downloads = set(re.findall(r'(?:from_pretrained|models\.load)\("([^"]+)"', source))
        assert downloads <= {SMALL_CHECKPOINT}, "mark this sample to be skipped"
        try:
            run_cell(source, page.name, names)
        except OSError as error:
            if not downloads:
                raise
            pytest.skip(f"the checkpoint could not be downloaded: {error}")


def anchors_in(path):
    tokens = tokens_of(path)
    headings = [text.content for tag, text in itertools.pairwise(tokens) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES + INDEXES:
        for token in (child for parent in tokens_of(page) for child in parent.children or ()):
            link = token.attrs.get("href") or token.attrs.get("src")
            if link and "://" not in link:
                file, _, anchor = link.partition("#")
                target = page.parent / file if file else page
                if not target.exists() or (anchor and anchor not in anchors_in(target)):
                    broken.append(f"{title_of(page)}: {link}")
    assert broken == []
