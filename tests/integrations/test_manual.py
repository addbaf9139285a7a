"""The manual's Python snippets run, and its links lead somewhere."""

import re

import pytest
from launching import ROOT, snippets_of
from support import run_python

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]

pytestmark = pytest.mark.once


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def run_snippets(name, until=None):
    result = run_python(snippets_of(name, until))
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_a_shader_becomes_an_operator_with_a_gradient():
    run_snippets("docs/custom-kernels.md", until="## Triton")


def test_the_readme_trains_a_model():
    loss, fallbacks = run_snippets("README.md")[-2:]
    assert float(loss) < 0.01
    assert fallbacks == "{}"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["docs/compile.md", "docs/layouts.md"])
def test_the_snippets_of_a_page_run_in_order(name):
    run_snippets(name)
