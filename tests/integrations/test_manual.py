"""The manual's Python snippets run, and each public name has a docstring. `make docs` checks the links."""

import inspect
import re

import pytest
import torch
from launching import ROOT, snippets_of
from support import run_python

pytestmark = pytest.mark.once


def test_every_public_name_has_a_docstring():
    public = [getattr(torch.vk, name) for name in torch.vk.__all__]
    methods = [
        it for kind in public if inspect.isclass(kind) for name, it in vars(kind).items() if name[0] != "_"
    ]
    assert not [it for it in public + methods if callable(it) and not it.__doc__]


def run_snippets(name, until=None):
    result = run_python(snippets_of(name, until))
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.slow
def test_a_shader_becomes_an_operator_with_a_gradient():
    run_snippets("docs/custom-kernels.md", until="## Triton")


def test_the_readme_trains_a_model():
    loss, fallbacks = run_snippets("README.md")[-2:]
    assert float(loss) < 0.01
    assert fallbacks == "{}"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["docs/tutorial.md", "docs/compile.md", "docs/layouts.md"])
def test_the_snippets_of_a_page_run_in_order(name):
    run_snippets(name)


def test_the_page_on_one_operator_shows_its_real_glsl(tmp_path):
    result = run_python(snippets_of("docs/one-operator.md"), TORCH_VK_DUMP=str(tmp_path), TORCH_VK_PLAN="gpu")
    assert result.returncode == 0, result.stderr
    (dumped,) = (it.read_text() for it in tmp_path.glob("rsqrt-float32-*.glsl"))
    shown = (ROOT / "docs/one-operator.md").read_text().split("```glsl")[1].split("```")[0]
    calls = re.findall(r"\b\w+_\w+\(", shown)
    assert calls and all(it in dumped.partition("void run()")[2] for it in calls)
