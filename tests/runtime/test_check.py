"""`python -m torch_vk check`."""

import pytest
import torch
from launching import python

from torch_vk.check import cases, group, run

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("dtype", "function", "fault"),
    [
        (torch.float32, torch.exp, None),
        (torch.float32, lambda x: x + 1e-4 * x.is_vk, "an error of 0.0001"),
        (torch.float64, lambda x: x.float().double() if x.is_vk else x, "an error of"),
        (torch.float16, lambda x: x * (torch.nan if x.is_vk else 1), "an error of nan"),
        (torch.int32, lambda x: x + x.is_vk, "35 of 35 values differ"),
        (torch.int32, lambda x: x.view(3) if x.is_vk else x, "is invalid for input"),
    ],
)
def test_a_case_is_judged_against_the_cpu(monkeypatch, capsys, dtype, function, fault):
    monkeypatch.setitem(cases.GROUPS, "mine", cases.cases("work", [dtype], function, (5, 7)))
    assert group.main("mine") == bool(fault)
    assert (fault or "") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cures", "remedy"),
    [({"subgroups", "all"}, "=subgroups avoids"), ({"all"}, "=all avoids"), (set(), "No word")],
)
def test_a_failure_names_the_word_that_avoids_it(monkeypatch, capsys, cures, remedy):
    monkeypatch.setattr(run, "faults_of", lambda group, disabled="": [] if disabled in cures else ["wrong"])
    assert run.main(["copies"]) == 1
    assert remedy in capsys.readouterr().out


def test_a_process_that_dies_is_reported():
    assert run.faults_of("no such group")[0] == "it ended with status 1"


@pytest.mark.slow
def test_the_command():
    done = python("-m", "torch_vk", "check", "--only", "copies", TORCH_VK_SELF_CHECK="1")
    assert "copies          passed all" in done.stdout
