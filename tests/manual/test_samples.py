"""The manual's Python, C, C++ and CMake run, and its links lead somewhere. docs/contributing.md lists the markers."""

import itertools
import re
import sys

import nbformat
import pytest
import torch
from cells import ROOT, run_cell
from markdown_it import MarkdownIt

import tilewright
from helpers import assert_close
from native_programs import build_c, run

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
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
        if downloads and sys.version_info < (3, 11):
            pytest.skip("models need Python 3.11")
        try:
            run_cell(source, page.name, names)
        except OSError as error:
            if not downloads:
                raise
            pytest.skip(f"the checkpoint could not be downloaded: {error}")


def only_block(page, language):
    (block,) = (token.content for token in tokens_of(page) if token.type == "fence" and token.info == language)
    return block


AROUND_THE_C = """
#include <stdio.h>
#include <stdlib.h>
%s
int main(void) {
  float data[] = {1, 2, 3, 0, -1, 4};
  const int rows = 2, width = 3;
  %s
  for (int i = 0; i < rows * width; ++i) printf("%%.9g ", ((float*)y.data)[i]);
}
"""

AFTER_THE_CPP = """
#include <cstdio>
int main() {
  bfloat16_t x[] = {1.0F, 2.0F, 3.0F, 0.0F, -1.0F, 4.0F}, weight[] = {0.5F, 1.0F, 2.0F}, y[6];
  const uint64_t matrix[] = {2, 3}, row[] = {3};
  using Tensor = Atvoss::Tensor<bfloat16_t>;
  if (rms_norm(Tensor(x, matrix), Tensor(weight, row), Tensor(y, matrix)) != 0) return 1;
  for (const auto value : y) std::printf("%.9g ", float(value));
}
"""

DATA = torch.tensor([[1, 2, 3], [0, -1, 4]], dtype=torch.float64)


def printed_by(program, dtype):
    return torch.tensor([float(word) for word in run(program).stdout.split()], dtype=dtype).view_as(DATA)


def test_the_c_sample_calls_the_library_that_its_page_exports(as_a_reader, tmp_path):
    page = ROOT / "docs/export.md"
    run_cell(only_block(page, "python"), page.name, {"__name__": "sample"})
    source = tmp_path / "main.c"
    source.write_text(AROUND_THE_C % tuple(only_block(page, "c").split("\n", 1)))
    assert_close(printed_by(build_c(tmp_path / "exported", source, "softmax"), torch.float32), DATA.softmax(-1))


def test_the_cpp_sample_builds_with_its_pages_cmake(tmp_path):
    page = ROOT / "docs/cpp-expressions.md"
    (tmp_path / "main.cpp").write_text(only_block(page, "cpp") + AFTER_THE_CPP)
    project = "cmake_minimum_required(VERSION 3.20)\nproject(sample CXX)\nadd_executable(my_program main.cpp)\n"
    (tmp_path / "CMakeLists.txt").write_text(project + only_block(page, "cmake"))
    run("cmake", "-B", "build", f"-DTilewright_DIR={tilewright.cmake_dir()}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    expected = torch.nn.functional.rms_norm(DATA, [3], DATA.new_tensor([0.5, 1, 2]), 1e-6)
    assert_close(printed_by(tmp_path / "build/my_program", torch.bfloat16), expected)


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
