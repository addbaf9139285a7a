"""What needs a fresh process: a program for the CPU, another order of imports, and two ranks."""

import os
from pathlib import Path

import pytest
import tiny
from launching import REDIRECTED, python, two_ranks

HERE = Path(__file__).parent
once = pytest.mark.skipif(tiny.REDIRECTED, reason="its process is not redirected")


@pytest.fixture(autouse=True)
def helpers_on_the_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parents[1]), prepend=os.pathsep)


@once
def test_a_cpu_program_stays_on_the_cpu_and_late_imports_work(tmp_path):
    python(HERE / "imports_last.py", tmp_path)


@pytest.mark.parametrize("library", ["transformers", "lightning"])
def test_two_ranks_end_with_the_weights_of_one_process(library, tmp_path):
    launcher = REDIRECTED if tiny.REDIRECTED else ()
    done = two_ranks(tmp_path, *launcher, HERE / "ranks.py", library, tmp_path)
    assert "rank 0 agrees" in done.stdout and "rank 1 agrees" in done.stdout
